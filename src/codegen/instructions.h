#pragma once

#include <bit>
#include <cmath>

#include "passes/stage.h"

// What every target has to agree on about a kernel's instructions.

namespace weft {

/// Float sums run in doubles. That keeps any length accurate, and costs little, since one chain of
/// additions is bound by latency anyway.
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
  if (isNarrowFloat(from) || isNarrowFloat(to)) return from == DType::F32 ? to : DType::F32;
  if (!isFloat(from) || isFloat(to) || to == DType::Bool || byteSize(to) == 8) return to;
  return to == DType::U32 || (to == DType::U8 && from == DType::F64) ? DType::I64 : DType::I32;
}

}  // namespace weft
