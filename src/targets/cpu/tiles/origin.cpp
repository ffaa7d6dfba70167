#include "targets/cpu/tiles/origin.h"

#include "support/bytes.h"

namespace weft::cpu {
namespace {

constexpr size_t kMaxOriginNodes = 128;

bool isCastOfInput(const Graph& graph, NodeId id) {
  bool casts = false;
  for (; graph[id].op == Op::View || graph[id].op == Op::Cast; id = graph.operands(id)[0])
    casts |= graph[id].op == Op::Cast;
  return casts && graph[id].op == Op::Input;
}

}  // namespace

std::optional<Origin> Origin::of(const Graph& graph, NodeId call) {
  const NodeSpan operands = rightOperandsOf(graph, call);
  if (graph[call].op != Op::ContractCodes && graph[operands[0]].op != Op::Input &&
      !isCastOfInput(graph, operands[0])) {
    return std::nullopt;
  }
  Origin origin;
  std::vector<NodeId> seen;
  for (const NodeId operand : operands) {
    if (!origin.add(graph, operand, seen)) return std::nullopt;
  }
  if (origin.inputs_.empty()) return std::nullopt;
  const auto largest =
      std::ranges::max_element(origin.inputs_, {}, [&](NodeId id) { return graph.byteCount(id); });
  origin.owner_ = largest - origin.inputs_.begin();
  return origin;
}

/// Spells out a node and then its operands, or else its place among those that have been seen.
bool Origin::add(const Graph& graph, NodeId id, std::vector<NodeId>& seen) {
  const int64_t place = std::ranges::find(seen, id) - seen.begin();
  appendToKey(formula_, std::array{place});
  if (place < std::ssize(seen)) return true;
  const Node& node = graph[id];
  if (node.op == Op::Result || seen.size() == kMaxOriginNodes) return false;
  seen.push_back(id);
  appendToKey(formula_, std::array{static_cast<uint32_t>(node.op), static_cast<uint32_t>(node.type),
                                   node.operand_count});
  if (node.op == Op::Input) {
    inputs_.push_back(id);
  } else if (node.op == Op::Scalar) {
    scalars_.push_back(graph.slot(id));
  } else {
    appendToKey(formula_, graph.shape(id));
    appendToKey(formula_, graph.attributes(id));
  }
  return std::ranges::all_of(graph.operands(id),
                             [&](NodeId operand) { return add(graph, operand, seen); });
}

std::string Origin::keyIn(const Run& run) const {
  std::string key = formula_;
  for (const NodeId input : inputs_)
    appendToKey(key, std::array{run.bufferOf(input).forms.serial()});
  for (const size_t slot : scalars_) appendToKey(key, std::array{run.trace().scalars[slot]});
  return key;
}

}  // namespace weft::cpu
