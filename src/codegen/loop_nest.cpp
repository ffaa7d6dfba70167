#include "codegen/loop_nest.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "passes/placement.h"

namespace weft {
namespace {

/// Lays the members out block by block. A value made in the group reaches its readers in a
/// register, or through a row of scratch memory if they are in a later loop.
class BodyMerger {
 public:
  explicit BodyMerger(const Group& group) : group_(group) {}

  Body run() {
    for (int block = 0; block <= 2 * group_.passCount(); ++block) {
      for (const Member& member : group_.members) {
        if (member.block == block) addComputation(member);
        if (member.resultBlock() == block) addEffect(member);
      }
    }
    return body_.finish();
  }

 private:
  void addComputation(const Member& member) {
    const std::vector<Instruction>& code = member.stage.body.code;
    std::vector<ValueId>& values = values_[member.stage.node];
    for (size_t i = 0; i + 1 < code.size(); ++i) {
      const Member* producer = group_.producerOf(code[i]);
      values.push_back(producer != nullptr ? forward(*producer, member.block)
                                           : copy(member, code[i], member.block));
    }
  }

  void addEffect(const Member& member) {
    const Instruction& effect = member.stage.effect();
    if (member.escapes || effect.op == Op::Check) copy(member, effect, member.resultBlock());
    if (member.resultBlock() % 2 == 0 || !isReadInLaterLoop(member)) return;
    const auto row = static_cast<int64_t>(rows_.size());
    rows_[member.stage.node] = row;
    body_.add({.op = Op::Spill,
               .type = effect.type,
               .block = member.block,
               .operands = {resultOf(member), kNoValue, kNoValue},
               .immediate = row});
  }

  bool isReadInLaterLoop(const Member& producer) const {
    return std::ranges::any_of(group_.members, [&](const Member& reader) {
      return reader.block > producer.block && reader.stage.findLoad(producer.stage.node) != nullptr;
    });
  }

  ValueId resultOf(const Member& member) {
    return values_[member.stage.node][member.stage.effect().operands[1]];
  }

  ValueId forward(const Member& producer, uint16_t block) {
    if (producer.resultBlock() % 2 == 0 || producer.block == block) return resultOf(producer);
    return body_.add({.op = Op::Reload,
                      .type = producer.stage.effect().type,
                      .block = block,
                      .immediate = rows_.at(producer.stage.node)});
  }

  ValueId copy(const Member& member, Instruction instruction, uint16_t block) {
    instruction.block = block;
    for (ValueId& operand : instruction.operands) {
      if (operand != kNoValue) operand = values_[member.stage.node][operand];
    }
    if (instruction.address < 0) return body_.add(instruction);
    return body_.add(instruction, member.stage.body.addressOf(instruction));
  }

  const Group& group_;
  BodyBuilder body_;
  std::map<NodeId, std::vector<ValueId>> values_;
  std::map<NodeId, int64_t> rows_;
};

void reorder(Loops& loops, Body& body, const std::vector<size_t>& order) {
  const auto permute = [&](auto& list) {
    const auto original = list;
    for (size_t d = 0; d < order.size(); ++d) list[d] = original[order[d]];
  };
  permute(loops);
  for (Affine& address : body.addresses) permute(address.strides);
}

/// How badly the accesses would fare with lanes along a loop.
int laneCost(const Loops& loops, const Body& body, size_t d) {
  const bool has_inner = innerCount(loops) > 1;
  bool follows_memory = false;
  int cost = loops[d].extent <= kTinyExtent ? 1 << 16 : 0;
  for (const Instruction& instruction : body.code) {
    if (instruction.address < 0 || instruction.op == Op::Index) continue;
    const Affine& address = body.addressOf(instruction);
    bool in_inner_loop = !has_inner;
    for (size_t i = 0; i < loops.size(); ++i) {
      in_inner_loop |= loops[i].inner && address.strides[i] != 0;
    }
    const int64_t stride = address.strides[d];
    if (instruction.writesMemory()) {
      cost += stride != 1 && (in_inner_loop || instruction.isInInnerLoop()) ? 3 : 0;
    } else {
      cost += stride != 0 && stride != 1 && in_inner_loop ? 2 : 0;
      follows_memory |= stride == 1;
    }
  }
  // Lanes that are no better placed along an inner loop would only have to be combined.
  return cost + (loops[d].inner && !follows_memory && cost > 0 ? 1 : 0);
}

/// In a kernel with no inner loops, a loop that is better stepped through for each vector: a tiny
/// last one, or the one along which a transposed operand lies. Either way, cache lines are then
/// used up while they are at hand.
std::optional<size_t> loopToSink(const Loops& loops, const Body& body, size_t lanes) {
  if (lanes + 1 != loops.size() && loops.back().extent <= kTinyExtent) return loops.size() - 1;
  for (const Instruction& instruction : body.code) {
    if (instruction.op != Op::Load) continue;
    const Ints& strides = body.addressOf(instruction).strides;
    const auto unit = std::ranges::find(strides, 1);
    if (std::abs(strides[lanes]) > 1 && unit != strides.end()) return unit - strides.begin();
  }
  return std::nullopt;
}

/// Picks the loop that fills the vectors, and puts the outer loops before the inner ones. Returns
/// whether the chosen loop is an outer one.
bool arrangeLoops(Loops& loops, Body& body) {
  if (loops.empty()) return false;
  const bool has_inner = innerCount(loops) > 1;
  // A scan needs its inner loops in order, and so does a scatter, whose last write wins.
  const bool is_ordered = std::ranges::any_of(body.code, [](const Instruction& instruction) {
    return instruction.op == Op::Scan || (instruction.writesMemory() && instruction.isDisplaced());
  });
  size_t lanes = loops.size() - 1;
  int best = laneCost(loops, body, lanes);
  bool passed_inner = loops[lanes].inner;
  for (size_t d = lanes; d-- > 0;) {
    const bool movable = !(is_ordered && loops[d].inner && passed_inner);
    passed_inner |= loops[d].inner;
    const int cost = laneCost(loops, body, d);
    if (movable && cost < best) std::tie(lanes, best) = std::pair(d, cost);
  }
  if (const std::optional<size_t> sunk =
          has_inner ? std::nullopt : loopToSink(loops, body, lanes)) {
    loops[*sunk].inner = true;
    for (Instruction& instruction : body.code) instruction.block = 1;
  }

  const bool lanes_are_outer = !loops[lanes].inner;
  std::vector<size_t> order(loops.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t d) { return std::tuple(loops[d].inner, d == lanes, d); });
  reorder(loops, body, order);
  coalesce(loops, body.addresses);
  return lanes_are_outer;
}

int32_t addArgument(Arguments& arguments, int64_t value) {
  arguments.values.push_back(value);
  return static_cast<int32_t>(arguments.values.size() - 1);
}

Access accessFor(const Instruction& instruction, const Affine& address, int32_t lane_loop,
                 Arguments& arguments) {
  const bool in_memory = instruction.op != Op::Index;
  Access access;
  access.base =
      addArgument(arguments, address.offset * (in_memory ? byteSize(instruction.type) : 1));
  if (in_memory) arguments.buffers.push_back({access.base, instruction.node()});
  for (int32_t loop = 0; loop < std::ssize(address.strides); ++loop) {
    const int64_t stride = address.strides[loop];
    const int64_t most = loop == lane_loop && instruction.op == Op::Load ? 2 : 1;
    access.strides.push_back(stride >= 0 && stride <= most ? Access::classOf(stride)
                                                           : addArgument(arguments, stride));
  }
  return access;
}

ValueId findLeader(const Body& body, ValueId id) {
  const Instruction& load = body.code[id];
  const Ints& strides = body.addressOf(load).strides;
  if (load.op != Op::Load || std::ranges::count(strides, 0) == std::ssize(strides)) return kNoValue;
  for (ValueId earlier = 0; earlier < id; ++earlier) {
    const Instruction& other = body.code[earlier];
    if (other.loads(load.node()) && other.type == load.type && other.block == load.block &&
        body.addressOf(other).strides == strides) {
      return earlier;
    }
  }
  return kNoValue;
}

/// Whether a load has a guard, and takes whole vectors from one place.
bool isWorthBounds(const Instruction& load, const Access& access, int32_t lane_loop) {
  return load.op == Op::Load && !load.isDisplaced() && load.operands[1] != kNoValue &&
         lane_loop >= 0 &&
         (access.strides[lane_loop] == Access::kUnit || access.strides[lane_loop] == Access::kTwo);
}

int32_t addBounds(const Graph& graph, NodeId node, Arguments& arguments) {
  const int32_t first = addArgument(arguments, 0);
  arguments.buffers.push_back({first, node});
  arguments.buffers.push_back({addArgument(arguments, graph.byteCount(node)), node});
  return first;
}

/// Without a graph, no access has bounds.
LoopNest separateArguments(const Loops& loops, const Body& body, bool lanes_are_outer,
                           const Graph* graph) {
  LoopNest nest;
  Kernel& kernel = nest.kernel;
  Arguments& arguments = nest.arguments;
  kernel.lanes_are_outer = lanes_are_outer;
  kernel.inner_rank = static_cast<int32_t>(std::ranges::count(loops, true, &Loop::inner));
  kernel.outer_rank = static_cast<int32_t>(loops.size()) - kernel.inner_rank;
  for (const Loop& loop : loops) addArgument(arguments, loop.extent);

  for (Instruction instruction : body.code) {
    ensure(has(instruction.op, trait::kKernel), "a primitive is not legal in a kernel");
    if (instruction.address >= 0) {
      const Affine& address = body.addressOf(instruction);
      if (const ValueId leader = findLeader(body, static_cast<ValueId>(kernel.code.size()));
          leader != kNoValue) {
        const int64_t distance = address.offset - body.addressOf(body.code[leader]).offset;
        kernel.accesses.push_back({addArgument(arguments, distance * byteSize(instruction.type)),
                                   kernel.accesses[kernel.code[leader].address].strides, leader});
      } else {
        kernel.accesses.push_back(accessFor(instruction, address, kernel.laneLoop(), arguments));
      }
      if (graph != nullptr &&
          isWorthBounds(instruction, kernel.accesses.back(), kernel.laneLoop())) {
        kernel.accesses.back().bounds = addBounds(*graph, instruction.node(), arguments);
      }
      instruction.address = static_cast<int32_t>(kernel.accesses.size() - 1);
      instruction.immediate = 0;
      if (!instruction.writesMemory()) instruction.tag = 0;
    } else if (instruction.op == Op::Scalar) {
      const int32_t argument = addArgument(arguments, 0);
      arguments.scalars.push_back({argument, static_cast<uint32_t>(instruction.immediate)});
      instruction.immediate = argument;
    } else if (instruction.op == Op::Check) {
      arguments.checks.push_back(instruction.node());
      instruction.immediate = std::ssize(arguments.checks) - 1;
    }
    kernel.code.push_back(instruction);
  }
  kernel.argument_count = static_cast<int32_t>(arguments.values.size());
  return nest;
}

}  // namespace

LoopNest buildLoopNest(const Graph& graph, const Group& group) {
  Body body = BodyMerger(group).run();
  Loops loops = group.loops;
  coalesce(loops, body.addresses);
  const bool lanes_are_outer = arrangeLoops(loops, body);
  if (loops.empty() || loops[0].inner) {
    loops.insert(loops.begin(), Loop());
    for (Affine& address : body.addresses) address.strides.insert(address.strides.begin(), 0);
  }
  return separateArguments(loops, body, lanes_are_outer, &graph);
}

LoopNest buildBlockNest(const Group& group) {
  ensure(group.loops.size() == 2, "a block has rows and columns");
  return separateArguments(group.loops, BodyMerger(group).run(), !group.loops[1].inner, nullptr);
}

}  // namespace weft
