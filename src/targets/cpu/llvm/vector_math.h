#pragma once

#include "ir/op.h"
#include "targets/cpu/llvm/builder.h"

namespace weft::cpu {

/// Emits Exp, Expm1, Log, Log2, Log10, Log1p, Sin, Cos, Atan, Tanh or Erf inline, for floats or
/// doubles, in a vector or alone. Results are within 3 units in the last place, and follow C for
/// NaN, infinities, signed zeros and subnormals.
Value* emitElementary(Builder& builder, Op op, Value* x);
Value* emitPow(Builder& builder, Value* base, Value* exponent);

}  // namespace weft::cpu
