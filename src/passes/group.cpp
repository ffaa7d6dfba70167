#include "passes/group.h"

#include <algorithm>

#include "passes/alignment.h"
#include "passes/placement.h"

namespace weft {
namespace {

/// Compile time and register pressure grow faster than the size of a kernel.
constexpr size_t kMaxInstructions = 640;
/// Longer rows leave the cache between passes, and are better shared among threads.
constexpr int64_t kMaxMultiPassRow = int64_t{1} << 18;

/// A kernel that goes down its columns uses one cache line of each row, so far fewer of them stay.
constexpr int64_t kMaxMultiPassColumn = 512;

bool allowsSeveralPasses(const Loops& loops) {
  const bool walks_columns =
      !loops.empty() && !loops.back().inner && loops.back().extent > kTinyExtent;
  return innerCount(loops) <= (walks_columns ? kMaxMultiPassColumn : kMaxMultiPassRow);
}

size_t instructionCount(const Group& group) {
  size_t count = 0;
  for (const Member& member : group.members) count += member.stage.body.code.size();
  return count;
}

bool onlyChecks(const Group& group) {
  return std::ranges::all_of(
      group.members, [](const Member& member) { return member.stage.effect().op == Op::Check; });
}

const Instruction* findLoad(const Stage& stage, NodeId node) {
  const auto found = std::ranges::find_if(stage.body.code, [&](const Instruction& instruction) {
    return instruction.op == Op::Load && instruction.node() == node;
  });
  return found == stage.body.code.end() ? nullptr : &*found;
}

/// A partial write works in place, so it shares its kernel with checks at most. Not even with
/// those if it writes to an input, which has to survive a failed check.
bool writesAllow(const Graph& graph, const Group& writer, const Group& other) {
  return std::ranges::all_of(writer.members, [&](const Member& member) {
    if (!isPartialWrite(graph[member.stage.node].op)) return true;
    const NodeId base = graph.operands(member.stage.node)[0];
    return graph[base].op != Op::Input && onlyChecks(other) &&
           std::ranges::none_of(other.members, [&](const Member& check) {
             return findLoad(check.stage, base) != nullptr;
           });
  });
}

bool readsInStep(const Group& reader, const LoopMap& reader_map, const Group& maker,
                 const LoopMap& maker_map) {
  for (const Member& member : reader.members) {
    for (const Instruction& load : member.stage.body.code) {
      const Member* source = load.op == Op::Load ? maker.find(load.node()) : nullptr;
      if (source == nullptr) continue;
      const Instruction& store = source->stage.effect();
      // What a scatter leaves at a place is known only once it has ended.
      if (store.operands[0] != kNoValue || store.op == Op::Accumulate) return false;
      if (load.operands[0] != kNoValue || load.type != store.type ||
          reader_map(member.stage.body.addressOf(load)) !=
              maker_map(source->stage.body.addressOf(store))) {
        return false;
      }
    }
  }
  return true;
}

/// Puts each member in the first block of its kind at which its operands exist.
void assignBlocks(Group& group) {
  const bool has_inner = innerCount(group.loops) > 1;
  for (Member& member : group.members) {
    uint16_t block = 0;
    for (const Instruction& load : member.stage.body.code) {
      const Member* source = load.op == Op::Load ? group.find(load.node()) : nullptr;
      if (source != nullptr) block = std::max(block, source->resultBlock());
    }
    const bool loops = has_inner && member.spans_inner;
    member.block = loops == (block % 2 == 1) ? block : block + 1;
  }
}

void remap(Group& group, const LoopMap& map) {
  for (Member& member : group.members) {
    for (Affine& address : member.stage.body.addresses) address = map(address);
  }
}

bool merge(Group& host, const std::vector<bool>& shared, Group& guest, bool guest_spans_inner) {
  const std::optional<Alignment> alignment = align(host.loops, shared, guest.loops);
  if (!alignment || !readsInStep(host, alignment->host, guest, alignment->guest) ||
      !readsInStep(guest, alignment->guest, host, alignment->host)) {
    return false;
  }
  const auto combine = [&](Group first, Group second) {
    remap(first, alignment->host);
    remap(second, alignment->guest);
    for (Member& member : second.members) {
      member.spans_inner &= guest_spans_inner;
      const auto after = std::ranges::upper_bound(first.members, member.stage.node, {},
                                                  [](const Member& m) { return m.stage.node; });
      first.members.insert(after, std::move(member));
    }
    first.loops = alignment->loops;
    assignBlocks(first);
    return first;
  };
  if (!allowsSeveralPasses(alignment->loops) && combine(host, guest).passCount() > 1) {
    return false;
  }
  host = combine(std::move(host), std::move(guest));
  guest = Group();
  return true;
}

/// The loops of `host` along which it reads what a check reads too.
std::optional<std::vector<bool>> loopsOfCheckedOperand(const Group& host, const Stage& check) {
  for (const Instruction& checked : check.body.code) {
    if (checked.op != Op::Load) continue;
    for (const Member& member : host.members) {
      const Instruction* load = findLoad(member.stage, checked.node());
      if (load == nullptr) continue;
      std::vector<bool> moves;
      for (const int64_t stride : member.stage.body.addressOf(*load).strides) {
        moves.push_back(stride != 0);
      }
      return moves;
    }
  }
  return std::nullopt;
}

/// Fits a group with no inner loops into a larger one.
bool mergeSmaller(Group& large, Group& small) {
  if (innerCount(small.loops) > 1) return false;
  if (innerCount(large.loops) > 1) {
    std::vector<bool> outer;
    for (const Loop& loop : large.loops) outer.push_back(!loop.inner);
    if (merge(large, outer, small, false)) return true;
  }
  // A check may be repeated, so it can ride along any loops.
  if (!onlyChecks(small)) return false;
  const auto moves = loopsOfCheckedOperand(large, small.members[0].stage);
  return moves && merge(large, *moves, small, true);
}

}  // namespace

Group::Group(Stage stage) : loops(std::move(stage.loops)) {
  members.push_back({std::move(stage)});
  assignBlocks(*this);
}

const Member* Group::find(NodeId node) const {
  const auto found =
      std::ranges::lower_bound(members, node, {}, [](const Member& m) { return m.stage.node; });
  return found != members.end() && found->stage.node == node ? &*found : nullptr;
}

int Group::passCount() const {
  int count = 0;
  for (const Member& member : members) count = std::max(count, (member.block + 1) / 2);
  return count;
}

bool absorb(const Graph& graph, Group& host, Group& guest) {
  if (instructionCount(host) + instructionCount(guest) > kMaxInstructions ||
      !writesAllow(graph, host, guest) || !writesAllow(graph, guest, host)) {
    return false;
  }
  const int64_t host_count = iterationCount(host.loops);
  const int64_t guest_count = iterationCount(guest.loops);
  if (host_count == guest_count) {
    return merge(host, std::vector<bool>(host.loops.size(), true), guest, true);
  }
  if (host_count > guest_count) return mergeSmaller(host, guest);
  if (!mergeSmaller(guest, host)) return false;
  std::swap(host, guest);
  return true;
}

}  // namespace weft
