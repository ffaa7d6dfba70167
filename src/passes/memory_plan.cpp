#include "passes/memory_plan.h"

#include <algorithm>

namespace weft {
namespace {

/// Skipping shorter runs costs more than copying them.
constexpr int64_t kMinSkippedRun = 256;

/// The region of an Update in bytes, if it is made of long runs at rising addresses.
std::optional<Layout> overwrittenRuns(const Graph& graph, NodeId id) {
  if (graph[id].op != Op::Update) return std::nullopt;
  Layout runs = graph.layout(id);
  const int64_t width = byteSize(graph[graph.operands(id)[1]].type);
  runs.offset *= width;
  for (int64_t& stride : runs.strides) stride *= width;
  runs.insert(runs.rank(), width, 1);
  runs = runs.coalesced();
  if (runs.rank() == 0 || runs.strides.back() != 1 || runs.sizes.back() < kMinSkippedRun) {
    return std::nullopt;
  }
  for (size_t d = 1; d < runs.rank(); ++d) {
    if (runs.strides[d - 1] < runs.strides[d] * runs.sizes[d]) return std::nullopt;
  }
  return runs;
}

/// Whether each element of `donor` has been read for the last time when `writer` stores over it.
bool canWriteOver(const Graph& graph, const Group& group, const Member& writer, NodeId donor) {
  const Instruction& store = writer.stage.effect();
  // The block before the first loop runs again for each part of a split row.
  if (graph.byteCount(donor) != graph.byteCount(writer.node()) ||
      (writer.resultBlock() == 0 && group.passCount() > 0)) {
    return false;
  }
  for (const Member& member : group.members) {
    for (const Instruction& load : member.stage.body.code) {
      if (!load.loads(donor)) continue;
      if (member.block > writer.resultBlock() || load.isDisplaced() ||
          byteSize(load.type) != byteSize(store.type) ||
          member.stage.body.addressOf(load) != writer.stage.body.addressOf(store)) {
        return false;
      }
    }
  }
  return true;
}

/// Null unless the write is small, and its indices are in memory when it starts.
std::shared_ptr<const WrittenRuns> runsToUndo(const Graph& graph, const Stage& write) {
  std::optional<WrittenRuns> runs = runsOfSmallWrite(graph, write.node);
  const auto is_loaded = [&](const WrittenRuns::Index& index) {
    return write.findLoad(index.source) != nullptr;
  };
  if (!runs || !std::ranges::all_of(runs->indices, is_loaded)) return nullptr;
  return std::make_shared<const WrittenRuns>(std::move(*runs));
}

Destination destinationOf(const Graph& graph, const Group& group, const Member& member,
                          std::vector<NodeId>& dying) {
  const NodeId id = member.node();
  Destination destination{.node = id, .bytes = graph.byteCount(id)};
  auto donor = dying.end();
  if (!isPartialWrite(graph[id].op)) {
    donor = std::ranges::find_if(
        dying, [&](NodeId candidate) { return canWriteOver(graph, group, member, candidate); });
  } else if (const NodeId base = graph.operands(id)[0]; graph[base].op != Op::Empty) {
    destination.base = base;
    destination.overwritten = overwrittenRuns(graph, id);
    if (!member.stage.needs_fresh_buffer) donor = std::ranges::find(dying, base);
    if (donor != dying.end()) destination.undone = runsToUndo(graph, member.stage);
  }
  if (donor != dying.end()) {
    destination.donor = *donor;
    dying.erase(donor);
  }
  return destination;
}

/// Sums that only their epilogue reads need no buffer, unless that becomes another value's.
void dropPassingSums(NodeId sums, StepMemory& memory) {
  if (std::ranges::count(memory.releases, sums) > 0 &&
      std::ranges::count(memory.destinations, sums, &Destination::donor) == 0) {
    std::erase_if(memory.destinations, [&](const Destination& d) { return d.node == sums; });
  }
}

}  // namespace

std::vector<NodeId> resultsOf(const Graph& graph, NodeId call) {
  std::vector<NodeId> results;
  for (NodeId id = call + 1; id < graph.size() && graph[id].op == Op::Result; ++id) {
    results.push_back(id);
  }
  return results;
}

std::vector<StepMemory> planMemory(const Graph& graph, NodeSpan outputs,
                                   const std::vector<ScheduledStep>& steps) {
  std::vector<StepMemory> plan(steps.size());
  std::vector<bool> needed_later(graph.size());
  for (const NodeId output : outputs) needed_later[output] = true;

  for (size_t s = steps.size(); s-- > 0;) {
    const ScheduledStep& step = steps[s];
    StepMemory& memory = plan[s];
    for (const NodeId read : readsOf(graph, step)) {
      if (!needed_later[read]) memory.releases.push_back(read);
      needed_later[read] = true;
    }
    if (step.isCall()) {
      for (const NodeId result : resultsOf(graph, step.call)) {
        const bool preallocated = graph.attributes(result)[0] != 0;
        if (preallocated) memory.destinations.push_back({result, graph.byteCount(result)});
        if (!needed_later[result]) memory.releases.push_back(result);
      }
    }
    std::vector<NodeId> dying = memory.releases;
    // An epilogue runs while its contraction is still reading.
    if (step.isCall()) {
      for (const NodeId operand : graph.operands(step.call)) std::erase(dying, operand);
    }
    for (const Member& member : step.group.members) {
      if (!member.escapes) continue;
      memory.destinations.push_back(destinationOf(graph, step.group, member, dying));
      if (!needed_later[member.node()]) memory.releases.push_back(member.node());
    }
    if (step.isCall() && isContraction(graph[step.call].op)) dropPassingSums(step.call + 1, memory);
  }
  return plan;
}

}  // namespace weft
