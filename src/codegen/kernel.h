#pragma once

#include <bit>
#include <cmath>
#include <optional>
#include <string>

#include "passes/stage.h"

namespace weft {

/// An address whose numbers have been replaced by their classes, or by arguments.
struct Access {
  static constexpr int32_t kZero = -1;
  static constexpr int32_t kUnit = -2;
  /// Only for a load along the lanes, which then takes two vectors and drops every other element.
  static constexpr int32_t kTwo = -3;
  static constexpr int32_t classOf(int64_t stride) { return static_cast<int32_t>(-1 - stride); }
  static constexpr int64_t strideOf(int32_t known) { return -1 - known; }

  /// The argument that holds the first element's address, or an Index's first value.
  int32_t base = 0;
  /// For each loop: one of the classes above, or the argument that holds the stride.
  std::vector<int32_t> strides;
  /// If not kNoValue: an earlier load that moves in step with this one, as a window's taps do.
  /// `base` then holds the distance from that, and no loop has to advance this address.
  ValueId leader = kNoValue;
  /// If not negative: two arguments from this one on hold the ends of the buffer. Between them, a
  /// load need not heed its guard, since nothing uses the lanes where that is false.
  int32_t bounds = -1;
};

/// A loop nest with no sizes, strides, addresses or scalars in it: they are 64-bit arguments, of
/// which the first are the loops' extents. It names no target.
///
/// `Instruction::address` indexes `accesses`. The immediate of a Scalar is its argument, and that
/// of a Check is its fault record.
struct Kernel {
  /// The outer loops, of which there is at least one, come before the inner ones.
  int32_t outer_rank = 1;
  int32_t inner_rank = 0;
  /// Vector lanes run along the last outer loop; otherwise along the last inner loop, if any.
  bool lanes_are_outer = false;
  int32_t argument_count = 0;
  std::vector<Instruction> code;
  std::vector<Access> accesses;

  int32_t rank() const { return outer_rank + inner_rank; }
  /// Negative if there is none.
  int32_t laneLoop() const {
    return lanes_are_outer ? outer_rank - 1 : inner_rank > 0 ? rank() - 1 : -1;
  }
  int count(Op op) const;
  int passCount() const;
  /// Whether it takes a transcendental function of floats.
  bool hasPolynomial() const;
  /// Whether threads may share one row, by each taking a part of the first inner loop.
  bool canSplitRows() const;
  /// For a scatter of whole rows, which the steps of its one inner loop send where an index in
  /// memory says: that load, and the Index that it is clamped to. Steps with different indices
  /// cannot collide, and so threads may share them out.
  struct RowIndex {
    ValueId load;
    ValueId last;
  };
  std::optional<RowIndex> rowIndex() const;

  /// Whether an instruction's address moves along a loop.
  bool moves(const Instruction& instruction, int32_t loop) const {
    return instruction.address >= 0 && loop >= 0 &&
           accesses[instruction.address].strides[loop] != Access::kZero;
  }
  /// Whether it is a plain load that goes in order along the deepest loop, with the lanes across
  /// it.
  bool isTransposed(const Instruction& instruction) const;
  /// For each instruction, whether its value differs from lane to lane.
  std::vector<bool> varyingValues() const;

  /// Equal for two kernels only if the same machine code serves both.
  std::string key() const;
};

/// A kernel's arguments, as far as sizes determine them.
struct Arguments {
  /// Adds a buffer's address to an argument, which holds a byte offset.
  struct Buffer {
    int32_t argument;
    NodeId node;
  };
  struct Scalar {
    int32_t argument;
    uint32_t slot;
  };

  Ints values;
  std::vector<Buffer> buffers;
  std::vector<Scalar> scalars;
  /// The Check node of each fault record.
  std::vector<NodeId> checks;

  /// `addresses` is indexed by node, and `scalar_values` by slot.
  Ints bound(std::span<std::byte* const> addresses, IntSpan scalar_values) const;
  /// The same, into room for as many as `values`.
  void bind(int64_t* room, std::span<std::byte* const> addresses, IntSpan scalar_values) const;
};

std::string toString(const Kernel& kernel);

// What every target has to agree on about a kernel's instructions.

/// The running totals of float sums are doubles, which keeps any length accurate. A target may add
/// a few terms as floats first.
inline DType accumulatorType(const Instruction& reduce) {
  const bool rounds =
      (reduce.combiner() == Op::Add && reduce.tag != kShortSum) || reduce.op == Op::Scan;
  return reduce.type == DType::F32 && rounds ? DType::F64 : reduce.type;
}

/// The number that leaves others unchanged under Add, Mul, Max or Min, as a Constant holds it.
inline int64_t identityOf(Op combiner, DType type) {
  if (combiner == Op::Add) return 0;
  if (combiner == Op::Mul) return isFloat(type) ? std::bit_cast<int64_t>(1.0) : 1;
  if (isFloat(type)) return std::bit_cast<int64_t>(combiner == Op::Max ? -HUGE_VAL : HUGE_VAL);
  const int64_t least = isSignedInteger(type) ? Range::of(type).low : 0;
  return combiner == Op::Max ? least : ~least;
}

/// The type that a cast goes through, or `to` if it is direct. From floats, small integers wrap
/// around as they do in eager, by way of a wider signed one.
constexpr DType firstStepOfCast(DType from, DType to) {
  if (isFloat8(from)) return DType::F32;
  if (isNarrowFloat(from) || isNarrowFloat(to)) return from == DType::F32 ? to : DType::F32;
  if (!isFloat(from) || isFloat(to) || to == DType::Bool || byteSize(to) == 8) return to;
  return to == DType::U32 || (to == DType::U8 && from == DType::F64) ? DType::I64 : DType::I32;
}

}  // namespace weft
