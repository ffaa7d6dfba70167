#include "runtime/record/regions.h"

#include <algorithm>
#include <map>

namespace weft {
namespace {

constexpr size_t kDrawOperands = 2;

template <typename Element>
void insertAt(std::vector<Element>& list, size_t place, std::initializer_list<Element> more) {
  list.insert(list.begin() + static_cast<ptrdiff_t>(place), more);
}

Expr parameterIn(Graph& graph, size_t slot, DType type, IntSpan sizes = {}) {
  return {graph, graph.add(Op::Input, type, sizes, {}, Ints{static_cast<int64_t>(slot)})};
}

}  // namespace

void RegionBuilder::addRegion(const Trace& trace, NodeSpan outputs) {
  std::vector<bool> needed(trace.graph.size());
  for (NodeId id = 0; id < trace.graph.size(); ++id) needed[id] = trace.graph.mayFail(id);
  for (const NodeId output : outputs) needed[output] = true;
  addAncestors(trace.graph, needed);
  Subgraph kept = subgraphOf(trace.graph, needed);

  Function& function = functions_.emplace_back(trace);
  function.trace.graph = std::move(kept.graph);
  for (const NodeId output : outputs) function.outputs.push_back(kept.numbers[output]);
  int64_t draws = 0;
  for (const Trace::Draw& draw : trace.draws) draws += draw.count;
  draws_in_trip_ = std::max(draws_in_trip_, draws);
}

int64_t RegionBuilder::drawCount() const {
  if (flow_.op == Op::While) return std::min<int64_t>(draws_in_trip_, 1);
  return draws_in_trip_ * (flow_.op == Op::Loop ? flow_.trips : 1);
}

/// Moves the function's side tables to the recorder's, and its constants to `operands`.
Region RegionBuilder::regionOf(const Function& function, Recorder& recorder,
                               std::vector<Expr>& operands) const {
  const Trace& from = function.trace;
  const auto append = [](auto& table, const auto& more, const Interval& stretch) {
    table.insert(table.end(), more.begin(), more.end());
    return std::ssize(table) - std::ssize(more) - stretch.first;
  };
  Trace& to = recorder.trace_;
  const SlotShifts shifts{0, 0, append(to.scalars, from.scalars, flow_.scalars),
                          append(to.checks, from.checks, flow_.checks),
                          append(to.calls, from.calls, flow_.calls)};

  Region region;
  Graph& graph = region.graph;
  // By slot, what takes the place of the scalars that say which random numbers are meant.
  std::map<size_t, NodeId> draw_scalars;
  const bool draws = draws_in_trip_ > 0;
  Expr offset;
  Expr seed;
  if (draws) {
    offset = parameterIn(graph, placeOfDraws(), DType::U64);
    seed = parameterIn(graph, placeOfDraws() + 1, DType::U64);
    for (const auto& [slot, count] : from.draws) {
      draw_scalars.insert({{slot, offset.id()}, {slot + 1, seed.id()}});
      to.scalars.push_back(count);
      const Ints place{std::ssize(to.scalars) - 1 - flow_.scalars.first};
      offset = offset + Expr(graph, graph.add(Op::Scalar, DType::U64, {}, {}, place));
    }
  }

  std::vector<NodeId> copies(from.graph.size());
  for (NodeId id = 0; id < from.graph.size(); ++id) {
    const Node& node = from.graph[id];
    if (node.op == Op::Scalar && draw_scalars.contains(from.graph.slot(id))) {
      copies[id] = draw_scalars[from.graph.slot(id)];
    } else if (node.op != Op::Input) {
      copies[id] = graph.addCopy(from.graph, id, copies, shifts);
    } else if (const size_t slot = from.graph.slot(id); slot < operand_count_) {
      const size_t shift = draws && slot >= placeOfDraws() ? kDrawOperands : 0;
      copies[id] = parameterIn(graph, slot + shift, node.type, from.graph.shape(id)).id();
    } else {
      copies[id] = parameterIn(graph, operands.size(), node.type, from.graph.shape(id)).id();
      operands.push_back(recorder.input(from.inputs[slot], from.graph.byteCount(id), node.type,
                                        from.graph.shape(id)));
    }
  }
  for (const NodeId output : function.outputs) region.outputs.push_back(copies[output]);
  if (draws && flow_.op != Op::Branch)
    insertAt(region.outputs, placeOfDraws(), {offset.id(), seed.id()});
  return region;
}

std::vector<Expr> RegionBuilder::record(Recorder& recorder, std::vector<Expr> operands,
                                        Draws draws) {
  Graph& graph = recorder.graph();
  if (draws_in_trip_ > 0) {
    auto [offset, seed] = recorder.draws(draws, drawCount());
    // There is no telling how many numbers it will take, so one draw seeds a stream of its own.
    if (flow_.op == Op::While) seed = pointwise(Op::RandomBits, {offset, seed});
    insertAt(operands, placeOfDraws(), {offset, seed});
  }

  const Trace& trace = recorder.trace();
  flow_.scalars.first = std::ssize(trace.scalars);
  flow_.checks.first = std::ssize(trace.checks);
  flow_.calls.first = std::ssize(trace.calls);
  for (const Function& function : functions_)
    flow_.regions.push_back(regionOf(function, recorder, operands));
  flow_.scalars.count = std::ssize(trace.scalars) - flow_.scalars.first;
  flow_.checks.count = std::ssize(trace.checks) - flow_.checks.first;
  flow_.calls.count = std::ssize(trace.calls) - flow_.calls.first;

  const size_t programs_carried = flow_.carried;
  if (draws_in_trip_ > 0 && flow_.op != Op::Branch) flow_.carried += kDrawOperands;
  std::vector<NodeId> ids;
  ids.reserve(operands.size());
  for (const Expr& operand : operands) ids.push_back(withoutReshapes(operand).id());
  const NodeId first_result = addControlFlow(graph, ids, flow_) + 1;

  std::vector<Expr> results;
  for (NodeId i = 0; first_result + i < graph.size(); ++i) {
    if (i < programs_carried || i >= flow_.carried) results.emplace_back(graph, first_result + i);
  }
  return results;
}

}  // namespace weft
