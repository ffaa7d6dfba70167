#include "passes/epilogues.h"

#include <algorithm>
#include <utility>

#include "ir/contraction.h"
#include "passes/alignment.h"

namespace weft {
namespace {

/// The group over rows of `width` elements, if each of its addresses is affine in those.
std::optional<Group> overRows(Group group, int64_t rows, int64_t width) {
  // Marking the columns as inner keeps the two kinds of loop apart.
  Loops wanted{{rows, false}, {width, true}};
  std::erase_if(wanted, [](const Loop& loop) { return loop.extent == 1; });
  const std::optional<Alignment> alignment =
      align(group.loops, std::vector<bool>(group.loops.size(), true), wanted);
  if (!alignment) return std::nullopt;
  for (Member& member : group.members) {
    Loops loops = alignment->loops;
    std::vector<Affine>& addresses = member.stage.body.addresses;
    for (Affine& address : addresses) address = alignment->parent(address);
    coalesce(loops, addresses);
    if (loops != wanted) return std::nullopt;
    for (Affine& address : addresses) {
      address.strides = {rows > 1 ? address.strides.front() : 0,
                         width > 1 ? address.strides.back() : 0};
    }
  }
  group.loops = {{rows, false}, {width, false}};
  return group;
}

std::optional<Group> asEpilogue(const Graph& graph, NodeId contraction, const Group& reader) {
  const NodeId result = contraction + 1;
  const int64_t count = graph.elementCount(result);
  const auto only_stores = [&](const Member& member) {
    return member.stage.effect().op == Op::Store && !isPartialWrite(graph[member.node()].op);
  };
  if (innerCount(reader.loops) > 1 || iterationCount(reader.loops) != count ||
      !std::ranges::all_of(reader.members, only_stores)) {
    return std::nullopt;
  }
  const int64_t width = isContraction(graph[contraction].op)
                            ? Contraction::of(graph, contraction).resultRowStride()
                            : graph.shape(result).back();
  std::optional<Group> group = overRows(reader, count / width, width);
  if (!group) return std::nullopt;
  for (const Member& member : group->members) {
    const Body& body = member.stage.body;
    for (const Instruction& load : body.code) {
      if (load.loads(result) && (load.isDisplaced() || load.type != graph[result].type ||
                                 body.addressOf(load) != body.addressOf(member.stage.effect()))) {
        return std::nullopt;
      }
    }
  }
  return group;
}

}  // namespace

void attachEpilogues(const Graph& graph, std::vector<ScheduledStep>& steps) {
  // The last barrier, if it is a contraction whose result nothing has read yet. It can move later.
  ScheduledStep* pending = nullptr;
  for (ScheduledStep& step : steps) {
    if (step.isCall()) {
      pending = has(graph[step.call].op, trait::kTakesEpilogue) ? &step : nullptr;
      continue;
    }
    if (pending == nullptr) continue;
    const bool is_barrier = std::ranges::any_of(step.group.members, [&](const Member& member) {
      return isBarrier(graph[member.node()].op);
    });
    if (!is_barrier && std::ranges::count(readsOf(graph, step), pending->call + 1) == 0) continue;
    if (std::optional<Group> epilogue = asEpilogue(graph, pending->call, step.group)) {
      step = {std::move(*epilogue), std::exchange(pending->call, kNoNode)};
    }
    pending = nullptr;
  }
  std::erase_if(steps, [](const ScheduledStep& step) { return step.isEmpty(); });
}

}  // namespace weft
