#include "ir/control_flow.h"

#include <algorithm>

namespace weft {
namespace {

template <typename Number>
std::vector<Number> readCounted(AttributeReader& in) {
  const Ints list = in.counted();
  return {list.begin(), list.end()};
}

}  // namespace

Region Region::readFrom(AttributeReader& in) {
  Region region;
  for (int64_t left = in.number(); left > 0; --left) {
    const auto op = static_cast<Op>(in.number());
    const auto type = static_cast<DType>(in.number());
    const Ints sizes = readCounted<int64_t>(in);
    const std::vector<NodeId> operands = readCounted<NodeId>(in);
    region.graph.add(op, type, sizes, operands, readCounted<int64_t>(in));
  }
  region.outputs = readCounted<NodeId>(in);
  return region;
}

void Region::appendTo(Ints& attributes) const {
  attributes.push_back(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    attributes.push_back(static_cast<int64_t>(graph[id].op));
    attributes.push_back(static_cast<int64_t>(graph[id].type));
    appendCounted(attributes, graph.shape(id));
    appendCounted(attributes, graph.operands(id));
    appendCounted(attributes, graph.attributes(id));
  }
  appendCounted(attributes, outputs);
}

ControlFlow ControlFlow::of(const Graph& graph, NodeId id) {
  AttributeReader in(graph.attributes(id));
  const auto stretch = [&] { return Interval{in.number(), in.number()}; };
  ControlFlow flow{graph[id].op, stretch(), stretch(), stretch()};
  in.number();  // Whether it may fail follows from its regions.
  if (flow.op == Op::Loop) {
    flow.trips = in.number();
    flow.is_reversed = in.number() != 0;
  }
  if (flow.op != Op::Branch) flow.carried = in.number();
  if (flow.op == Op::Loop) flow.sliced = in.number();
  while (!in.isDone()) flow.regions.push_back(Region::readFrom(in));
  return flow;
}

bool ControlFlow::mayFail() const {
  return std::ranges::any_of(regions, [](const Region& region) {
    for (NodeId id = 0; id < region.graph.size(); ++id) {
      if (region.graph.mayFail(id)) return true;
    }
    return false;
  });
}

NodeId addControlFlow(Graph& graph, NodeSpan operands, const ControlFlow& flow) {
  Ints attributes;
  for (const Interval& stretch : {flow.scalars, flow.checks, flow.calls})
    attributes.insert(attributes.end(), {stretch.first, stretch.count});
  attributes.push_back(flow.mayFail() ? 1 : 0);
  if (flow.op == Op::Loop)
    attributes.insert(attributes.end(), {flow.trips, flow.is_reversed ? 1 : 0});
  if (flow.op != Op::Branch) attributes.push_back(static_cast<int64_t>(flow.carried));
  if (flow.op == Op::Loop) attributes.push_back(static_cast<int64_t>(flow.sliced));
  for (const Region& region : flow.regions) region.appendTo(attributes);
  const NodeId id = graph.add(flow.op, DType::Bool, {}, operands, attributes);

  const auto& [body, outputs] = flow.regions[0];
  for (size_t i = 0; i < outputs.size(); ++i) {
    Ints sizes = body.sizes(outputs[i]);
    if (flow.isStacked(i)) sizes.insert(sizes.begin(), flow.trips);
    graph.add(Op::Result, body[outputs[i]].type, sizes, {&id, 1}, Ints{flow.isStacked(i) ? 1 : 0});
  }
  return id;
}

}  // namespace weft
