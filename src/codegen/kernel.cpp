#include "codegen/kernel.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "ir/printer.h"
#include "support/bytes.h"

namespace weft {
namespace {

void print(std::ostream& out, const Access& access) {
  if (access.leader != kNoValue) {
    out << " [as v" << access.leader << " + arg" << access.base << ']';
    return;
  }
  out << " [arg" << access.base;
  for (size_t d = 0; d < access.strides.size(); ++d) {
    if (access.strides[d] == Access::kZero) continue;
    out << " + i" << d;
    if (access.strides[d] == Access::kTwo) out << " * 2";
    if (access.strides[d] >= 0) out << " * arg" << access.strides[d];
  }
  out << ']';
}

void printLoops(std::ostream& out, int first, int end, bool has_lanes) {
  out << "for";
  for (int d = first; d < end; ++d) out << (d > first ? ", i" : " i") << d << " < arg" << d;
  out << (has_lanes ? " (vector):\n" : ":\n");
}

}  // namespace

int Kernel::count(Op op) const {
  return static_cast<int>(std::ranges::count(code, op, &Instruction::op));
}

int Kernel::passCount() const {
  return (std::ranges::max(code, {}, &Instruction::block).block + 1) / 2;
}

bool Kernel::canSplitRows() const {
  // The inner loops of a write that stays in one place, or goes where data says, keep their order.
  const auto may_collide = [&](const Instruction& store) {
    return store.writesMemory() && store.isInInnerLoop() &&
           (store.isDisplaced() || !moves(store, outer_rank));
  };
  return passCount() == 1 && count(Op::Scan) == 0 && std::ranges::none_of(code, may_collide);
}

bool Kernel::hasPolynomial() const {
  return std::ranges::any_of(code, [](const Instruction& each) {
    return has(each.op, trait::kTranscendental) && each.type == DType::F32;
  });
}

std::optional<Kernel::RowIndex> Kernel::rowIndex() const {
  const auto write = std::ranges::find_if(code, &Instruction::writesMemory);
  if (inner_rank != 1 || !lanes_are_outer || write == code.end() || !write->isDisplaced() ||
      moves(*write, outer_rank) || passCount() != 1 || count(Op::Reduce) + count(Op::Scan) > 0) {
    return std::nullopt;
  }
  // The displacement has to be `Min(Max(load, 0), last)`, perhaps times a stride.
  const Instruction* clamped = &code[write->operands[0]];
  if (clamped->op == Op::Mul) clamped = &code[clamped->operands[0]];
  if (clamped->op != Op::Min) return std::nullopt;
  const RowIndex index{code[clamped->operands[0]].operands[0], clamped->operands[1]};
  const Instruction& load = code[index.load];
  if (load.op != Op::Load || load.isDisplaced() || load.operands[1] != kNoValue ||
      accesses[load.address].leader != kNoValue) {
    return std::nullopt;
  }
  for (int32_t loop = 0; loop < outer_rank; ++loop) {
    if (moves(load, loop)) return std::nullopt;
  }
  return index;
}

bool Kernel::isTransposed(const Instruction& instruction) const {
  if (instruction.op != Op::Load || !lanes_are_outer || inner_rank == 0) return false;
  const Access& access = accesses[instruction.address];
  return access.strides[laneLoop()] >= 0 && access.strides.back() == Access::kUnit &&
         access.leader == kNoValue && !instruction.isDisplaced() &&
         instruction.operands[1] == kNoValue && !rowIndex();
}

std::vector<bool> Kernel::varyingValues() const {
  std::vector<bool> varying;
  for (const Instruction& own : code) {
    bool varies = own.op == Op::Reload || own.op == Op::Scan || moves(own, laneLoop());
    for (const ValueId operand : own.operands) varies |= operand != kNoValue && varying[operand];
    varying.push_back(own.op == Op::Reduce ? lanes_are_outer : varies);
  }
  return varying;
}

std::string Kernel::key() const {
  std::string key;
  appendToKey(key, std::array{outer_rank, inner_rank, static_cast<int32_t>(lanes_are_outer)});
  appendToKey(key, code);
  // Arguments are numbered in order, so an access's base follows from what precedes it.
  for (const Access& access : accesses) {
    appendToKey(key, access.strides);
    appendToKey(key, std::array{access.leader, access.bounds});
  }
  return key;
}

Ints Arguments::bound(std::span<std::byte* const> addresses, IntSpan scalar_values) const {
  Ints result(values.size());
  bind(result.data(), addresses, scalar_values);
  return result;
}

void Arguments::bind(int64_t* room, std::span<std::byte* const> addresses,
                     IntSpan scalar_values) const {
  std::ranges::copy(values, room);
  for (const auto& [argument, node] : buffers) {
    room[argument] += reinterpret_cast<int64_t>(addresses[node]);
  }
  for (const auto& [argument, slot] : scalars) room[argument] = scalar_values[slot];
}

std::string toString(const Kernel& kernel) {
  std::ostringstream out;
  printLoops(out, 0, kernel.outer_rank, kernel.lanes_are_outer);
  int block = 0;
  for (size_t id = 0; id < kernel.code.size(); ++id) {
    const Instruction& instruction = kernel.code[id];
    const bool loops = instruction.isInInnerLoop();
    if (std::exchange(block, instruction.block) != instruction.block && loops) {
      printLoops(out << "  ", kernel.outer_rank, kernel.rank(), !kernel.lanes_are_outer);
    }
    out << (loops ? "    v" : "  v") << id << " = " << nameOf(instruction.op) << ' '
        << nameOf(instruction.type);
    if (instruction.address >= 0) print(out, kernel.accesses[instruction.address]);
    for (const ValueId operand : instruction.operands) {
      if (operand != kNoValue) out << " v" << operand;
    }
    const Op op = instruction.op;
    if (op == Op::Constant) out << ' ' << numberToString(instruction.type, instruction.immediate);
    if (op == Op::Scalar) out << " arg" << instruction.immediate;
    if (op == Op::Spill || op == Op::Reload) out << " row" << instruction.immediate;
    if (isReduction(op)) out << " by " << nameOf(instruction.combiner());
    out << '\n';
  }
  return out.str();
}

}  // namespace weft
