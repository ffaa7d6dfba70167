#pragma once

#include "passes/stage.h"

// What every target has to agree on about a kernel's instructions.

namespace weft {

inline bool isEffect(Op op) {
  return op == Op::Store || op == Op::Accumulate || op == Op::Check || op == Op::Spill ||
         op == Op::Reduce;
}

inline Op combinerOf(const Instruction& reduce) { return static_cast<Op>(reduce.immediate); }

/// Float sums run in doubles. That keeps any length accurate, and costs little, since one chain of
/// additions is bound by latency anyway.
inline DType accumulatorType(const Instruction& reduce) {
  const bool rounds =
      (combinerOf(reduce) == Op::Add && reduce.tag != kFewTerms) || reduce.op == Op::Scan;
  return reduce.type == DType::F32 && rounds ? DType::F64 : reduce.type;
}

}  // namespace weft
