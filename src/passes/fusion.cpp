#include "passes/fusion.h"

#include <algorithm>

namespace weft {
namespace {

/// The step of a graph's inputs.
constexpr int kBeforeAll = -1;
/// Each stage has addresses and totals that are live throughout its kernel, and the time to find
/// them registers grows with the square of their number.
constexpr size_t kMaxMembers = 24;
constexpr int64_t kMaxReductions = 8;

bool fitTogether(const Group& a, const Group& b) {
  const auto reductions = [](const Group& group) {
    return std::ranges::count_if(group.members, &Stage::reduces, &Member::stage);
  };
  return a.members.size() + b.members.size() <= kMaxMembers &&
         reductions(a) + reductions(b) <= kMaxReductions;
}

class Fuser {
 public:
  Fuser(const Graph& graph, NodeSpan outputs) : graph_(graph), nodes_(graph.size()) {
    for (const NodeId output : outputs) nodes_[output].is_output = true;
  }

  void addExternal(NodeId id) {
    if (isCall(graph_[id].op)) append(id, {.call = id});
    if (graph_[id].op == Op::Result) nodes_[id].step = nodes_[graph_.operands(id)[0]].step;
    noteBarrier(id);
  }

  void addStage(Stage stage) {
    const NodeId id = stage.node;
    // Earlier readers of the base go first, so that the write can be in place.
    if (isPartialWrite(graph_[id].op)) {
      for (const NodeId reader : nodes_[graph_.operands(id)[0]].readers) order(reader, id);
    }
    const std::vector<NodeId> reads = append(id, {.group = Group(std::move(stage))});
    for (const NodeId partner : partnersOf(reads)) {
      const auto [first, second] = std::minmax(nodes_[partner].step, nodes_[id].step);
      if (first != second) tryMerge(first, second);
    }
    noteBarrier(id);
  }

  std::vector<ScheduledStep> finish() {
    for (ScheduledStep& step : steps_) {
      for (Member& member : step.group.members) {
        const NodeState& state = nodes_[member.node()];
        member.escapes =
            state.is_output ||
            std::ranges::any_of(state.readers,
                                [&](NodeId reader) { return nodes_[reader].step != state.step; }) ||
            isPartialWrite(graph_[member.node()].op);
      }
    }
    std::erase_if(steps_, [](const ScheduledStep& s) { return s.isEmpty(); });
    return std::move(steps_);
  }

 private:
  struct NodeState {
    int step = kBeforeAll;
    bool is_output = false;
    std::vector<NodeId> readers;
    std::vector<NodeId> before;
    std::vector<NodeId> after;
  };

  void noteBarrier(NodeId id) {
    if (isBarrier(graph_[id].op)) last_barrier_ = std::max(last_barrier_, nodes_[id].step);
  }

  void order(NodeId first, NodeId second) {
    nodes_[first].after.push_back(second);
    nodes_[second].before.push_back(first);
  }

  std::vector<NodeId> append(NodeId id, ScheduledStep step) {
    nodes_[id].step = static_cast<int>(steps_.size());
    if (graph_.mayFail(id)) last_fallible_ = id;
    std::vector<NodeId> reads = readsOf(graph_, step);
    for (const NodeId read : reads) {
      order(read, id);
      nodes_[read].readers.push_back(id);
    }
    steps_.push_back(std::move(step));
    return reads;
  }

  bool isInKernel(NodeId id) const {
    return nodes_[id].step != kBeforeAll && !steps_[nodes_[id].step].isCall();
  }

  /// The producers of what the newest stage reads, latest first, and then its other recent readers.
  std::vector<NodeId> partnersOf(const std::vector<NodeId>& reads) const {
    std::vector<NodeId> partners;
    std::ranges::copy_if(reads, std::back_inserter(partners),
                         [&](NodeId read) { return isInKernel(read); });
    std::ranges::stable_sort(partners, std::greater(), [&](NodeId id) { return nodes_[id].step; });
    for (const NodeId read : reads) {
      const std::vector<NodeId>& readers = nodes_[read].readers;
      // Sharing a scalar saves nothing, and would chain unrelated work into one-off kernels.
      if (readers.size() < 2 || graph_.elementCount(read) == 1) continue;
      const NodeId sibling = readers[readers.size() - 2];
      if (nodes_[sibling].step > last_barrier_) partners.push_back(sibling);
    }
    return partners;
  }

  bool canHoist(int from, int to) const {
    // Ahead of a step that may fail, an output could not take over its old buffer.
    const bool passes_fallible = last_fallible_ != kNoNode && nodes_[last_fallible_].step > to &&
                                 nodes_[last_fallible_].step < from;
    return std::ranges::all_of(steps_[from].group.members, [&](const Member& member) {
      const NodeState& state = nodes_[member.node()];
      return !(passes_fallible && state.is_output) &&
             std::ranges::all_of(state.before, [&](NodeId id) {
               return nodes_[id].step <= to || nodes_[id].step == from;
             });
    });
  }

  bool canSink(int from, int to) const {
    // Past a barrier, the operands would be held for long and would have left the cache.
    return from > last_barrier_ &&
           std::ranges::all_of(steps_[from].group.members, [&](const Member& member) {
             return std::ranges::all_of(nodes_[member.node()].after, [&](NodeId id) {
               return nodes_[id].step >= to || nodes_[id].step == from;
             });
           });
  }

  void tryMerge(int first, int second) {
    if (!fitTogether(steps_[first].group, steps_[second].group)) return;
    const bool hoist = canHoist(second, first);
    if (!hoist && !canSink(first, second)) return;
    const int target = hoist ? first : second;
    Group& merged = steps_[target].group;
    if (!tryFuse(graph_, merged, steps_[hoist ? second : first].group)) return;
    for (const Member& member : merged.members) nodes_[member.node()].step = target;
  }

  const Graph& graph_;
  std::vector<NodeState> nodes_;
  std::vector<ScheduledStep> steps_;
  int last_barrier_ = kBeforeAll;
  NodeId last_fallible_ = kNoNode;
};

}  // namespace

std::vector<ScheduledStep> fuse(const Graph& graph, NodeSpan outputs,
                                const std::vector<Placement>& placements,
                                std::vector<Stage> stages) {
  Fuser fuser(graph, outputs);
  auto next_stage = stages.begin();
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (placements[id] == Placement::Stage) fuser.addStage(std::move(*next_stage++));
    if (placements[id] == Placement::External) fuser.addExternal(id);
  }
  return fuser.finish();
}

std::vector<NodeId> readsOf(const Graph& graph, const ScheduledStep& step) {
  std::vector<NodeId> reads;
  const auto add = [&](NodeId id) {
    if (step.group.find(id) == nullptr && std::ranges::find(reads, id) == reads.end()) {
      reads.push_back(id);
    }
  };
  if (step.isCall()) std::ranges::for_each(graph.operands(step.call), add);
  for (const Member& member : step.group.members) {
    for (const Instruction& instruction : member.stage.body.code) {
      if (instruction.op == Op::Load) add(instruction.node());
    }
    if (!isPartialWrite(graph[member.node()].op)) continue;
    const NodeId base = graph.operands(member.node())[0];
    if (graph[base].op != Op::Empty) add(base);
  }
  return reads;
}

bool mayFail(const Graph& graph, const ScheduledStep& step) {
  if (step.isCall()) return graph.mayFail(step.call);
  return std::ranges::any_of(step.group.members,
                             [&](const Member& m) { return graph.mayFail(m.node()); });
}

}  // namespace weft
