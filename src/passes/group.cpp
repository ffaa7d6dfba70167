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

/// Whether it reads memory that lies along an outer loop, and none that lies along an inner one.
bool readsDownColumns(const Group& group) {
  bool reads_down = false;
  for (const Member& member : group.members) {
    for (const Instruction& load : member.stage.body.code) {
      if (load.op != Op::Load) continue;
      const Ints& strides = member.stage.body.addressOf(load).strides;
      bool moves_inside = false;
      bool lies_outside = false;
      for (size_t d = 0; d < group.loops.size(); ++d) {
        const auto [extent, inner] = group.loops[d];
        if (inner && strides[d] == 1) return false;
        moves_inside |= inner && strides[d] != 0;
        lies_outside |= !inner && strides[d] == 1 && extent > kTinyExtent;
      }
      reads_down |= moves_inside && lies_outside;
    }
  }
  return reads_down;
}

bool allowsSeveralPasses(const Loops& loops, const Group& first, const Group& second) {
  const int64_t length = innerCount(loops);
  if (length <= kMaxMultiPassColumn) return true;
  const bool ends_outside = !loops.back().inner && loops.back().extent > kTinyExtent;
  return length <= kMaxMultiPassRow && !ends_outside && !readsDownColumns(first) &&
         !readsDownColumns(second);
}

bool onlyChecks(const Group& group) {
  return std::ranges::all_of(
      group.members, [](const Member& member) { return member.stage.effect().op == Op::Check; });
}

/// A partial write works in place, so it shares its kernel with checks at most. Not even with
/// those if it writes to an input, which has to survive a failed check.
bool writesAllow(const Graph& graph, const Group& writer, const Group& other) {
  return std::ranges::all_of(writer.members, [&](const Member& member) {
    if (!isPartialWrite(graph[member.node()].op)) return true;
    const NodeId base = graph.operands(member.node())[0];
    return graph[base].op != Op::Input && onlyChecks(other) &&
           std::ranges::none_of(other.members, [&](const Member& check) {
             return check.stage.findLoad(base) != nullptr;
           });
  });
}

/// The value whose rows a group picks by index and adds up, as an embedding bag does.
NodeId tableOf(const Group& group) {
  for (const Member& member : group.members) {
    if (!member.stage.reduces() || group.loops.back().inner) continue;
    for (const Instruction& load : member.stage.body.code) {
      if (load.op == Op::Load && load.isDisplaced() &&
          member.stage.body.addressOf(load).strides.back() == 1) {
        return load.node();
      }
    }
  }
  return kNoNode;
}

/// Those kernels wait for memory, and in one they would push each other's rows out of the cache.
bool haveTablesOfTheirOwn(const Group& first, const Group& second) {
  const NodeId table = tableOf(first);
  if (table == kNoNode) return false;
  const NodeId other = tableOf(second);
  return other != kNoNode && other != table;
}

bool readsAtSameIteration(const Group& reader, const LoopMap& reader_map, const Group& producer,
                          const LoopMap& producer_map) {
  for (const Member& member : reader.members) {
    for (const Instruction& load : member.stage.body.code) {
      const Member* source = producer.producerOf(load);
      if (source == nullptr) continue;
      const Instruction& store = source->stage.effect();
      // What a scatter leaves at a place is known only once it has ended.
      if (store.isDisplaced() || store.op == Op::Accumulate) return false;
      if (load.isDisplaced() || load.type != store.type ||
          reader_map(member.stage.body.addressOf(load)) !=
              producer_map(source->stage.body.addressOf(store))) {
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
      const Member* source = group.producerOf(load);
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

bool merge(Group& parent, const std::vector<bool>& shared, Group& child, bool child_spans_inner) {
  const std::optional<Alignment> alignment = align(parent.loops, shared, child.loops);
  if (!alignment || !readsAtSameIteration(parent, alignment->parent, child, alignment->child) ||
      !readsAtSameIteration(child, alignment->child, parent, alignment->parent)) {
    return false;
  }
  const auto combine = [&](Group first, Group second) {
    remap(first, alignment->parent);
    remap(second, alignment->child);
    for (Member& member : second.members) {
      member.spans_inner &= child_spans_inner;
      const auto after = std::ranges::upper_bound(first.members, member.node(), {}, &Member::node);
      first.members.insert(after, std::move(member));
    }
    first.loops = alignment->loops;
    assignBlocks(first);
    return first;
  };
  if (!allowsSeveralPasses(alignment->loops, parent, child) &&
      combine(parent, child).passCount() > 1) {
    return false;
  }
  parent = combine(std::move(parent), std::move(child));
  child = Group();
  return true;
}

/// The loops of `parent` along which it reads what a check reads too.
std::optional<std::vector<bool>> loopsOfCheckedOperand(const Group& parent, const Stage& check) {
  for (const Instruction& checked : check.body.code) {
    if (checked.op != Op::Load) continue;
    for (const Member& member : parent.members) {
      const Instruction* load = member.stage.findLoad(checked.node());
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
  const auto found = std::ranges::lower_bound(members, node, {}, &Member::node);
  return found != members.end() && found->node() == node ? &*found : nullptr;
}

int Group::passCount() const {
  int count = 0;
  for (const Member& member : members) count = std::max(count, (member.block + 1) / 2);
  return count;
}

bool tryFuse(const Graph& graph, Group& parent, Group& child) {
  size_t instructions = 0;
  for (const Group* group : {&parent, &child}) {
    for (const Member& member : group->members) instructions += member.stage.body.code.size();
  }
  if (instructions > kMaxInstructions || !writesAllow(graph, parent, child) ||
      !writesAllow(graph, child, parent) || haveTablesOfTheirOwn(parent, child)) {
    return false;
  }
  const int64_t parent_count = iterationCount(parent.loops);
  const int64_t child_count = iterationCount(child.loops);
  if (parent_count == child_count) {
    return merge(parent, std::vector<bool>(parent.loops.size(), true), child, true);
  }
  if (parent_count > child_count) return mergeSmaller(parent, child);
  if (!mergeSmaller(child, parent)) return false;
  std::swap(parent, child);
  return true;
}

}  // namespace weft
