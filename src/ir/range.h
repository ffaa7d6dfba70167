#pragma once

#include <span>

#include "ir/dtype.h"
#include "ir/op.h"

namespace weft {

/// Whether an int64_t holds every value of the type.
constexpr bool hasRange(DType type) { return type <= DType::I64 && type != DType::U64; }

/// The values that a variable or the elements of an integer value take, both ends included.
struct Range {
  /// All that the type can hold. For one that has no range, all of int64_t.
  static Range of(DType type);

  bool contains(Range other) const { return low <= other.low && other.high <= high; }
  friend Range unite(Range a, Range b);
  friend bool operator==(Range, Range) = default;

  int64_t low = 0;
  int64_t high = 0;
};

/// Of a pointwise primitive's result, which has `type`.
Range rangeOfPointwise(Op op, DType type, std::span<const Range> operands);
/// Of a sum of one to `count` terms.
Range rangeOfSum(DType type, Range terms, int64_t count);

}  // namespace weft
