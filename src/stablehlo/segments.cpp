#include "stablehlo/segments.h"

#include <algorithm>

#include "ir/subgraph.h"
#include "passes/memory_plan.h"
#include "stablehlo/translator.h"

namespace weft::stablehlo {
namespace {

class Segmenter {
 public:
  explicit Segmenter(const Graph& graph)
      : graph_(graph), homes_(graph.size()), is_stored_(graph.size()) {}

  std::vector<Segment> run(NodeSpan outputs, bool checks_first) && {
    std::vector<bool> is_needed(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      is_needed[id] = graph_.mayFail(id);
      is_stored_[id] = graph_[id].op == Op::Input;
    }
    for (const NodeId output : outputs) is_needed[output] = true;
    addAncestors(graph_, is_needed);

    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (is_needed[id] && graph_[id].op == Op::Call) {
        addCall(id);
      } else if (graph_.mayFail(id)) {
        open_checks_.push_back(id);
      }
    }
    if (checks_first) store({}, /*checks_all=*/true);
    store(outputs, /*checks_all=*/true);
    return std::move(segments_);
  }

 private:
  /// Such a node costs less to make again than to store.
  bool isRepeated(NodeId id) const {
    const Op op = graph_[id].op;
    return has(op, trait::kTrivial) || op == Op::Iota || op == Op::Anchor;
  }
  bool isComputed(NodeId id) const { return is_stored_[id] || (homes_[id] && !isRepeated(id)); }

  /// For a value that is computed.
  void require(NodeId id) {
    if (!is_stored_[id]) segments_[*homes_[id]].outputs.push_back(id);
    is_stored_[id] = true;
  }

  void addCall(NodeId call) {
    const NodeSpan operands = graph_.operands(call);
    // One that may fail must not see what a check refuses.
    store(operands, /*checks_all=*/graph_.mayFail(call));
    segments_.push_back({call, {operands.begin(), operands.end()}, resultsOf(graph_, call)});
    for (const NodeId result : segments_.back().outputs) is_stored_[result] = true;
  }

  void store(NodeSpan values, bool checks_all) {
    std::vector<NodeId> roots(values.begin(), values.end());
    std::erase_if(roots, [&](NodeId id) { return isComputed(id); });
    if (checks_all) roots.insert(roots.end(), open_checks_.begin(), open_checks_.end());
    Segment segment;
    for (const NodeId id : nodesFor(graph_, roots, [&](NodeId node) { return isComputed(node); })) {
      (isComputed(id) ? segment.arguments : segment.work).push_back(id);
    }
    for (const NodeId id : segment.arguments) require(id);
    for (const NodeId id : segment.work) {
      homes_[id] = segments_.size();
      if (graph_.mayFail(id)) segment.checks.push_back(id);
      if (!isCall(graph_[id].op)) continue;
      for (const NodeId result : resultsOf(graph_, id)) homes_[result] = segments_.size();
    }
    std::erase_if(open_checks_, [&](NodeId id) { return homes_[id].has_value(); });
    if (!segment.work.empty()) segments_.push_back(std::move(segment));
    for (const NodeId id : values) require(id);
  }

  const Graph& graph_;
  std::vector<Segment> segments_;
  /// The last segment that has computed each node.
  std::vector<std::optional<size_t>> homes_;
  std::vector<bool> is_stored_;
  std::vector<NodeId> open_checks_;
};

}  // namespace

std::vector<Segment> segmentsOf(const Graph& graph, NodeSpan outputs, bool checks_first) {
  return Segmenter(graph).run(outputs, checks_first);
}

}  // namespace weft::stablehlo
