#pragma once

#include "ir/op.h"
#include "targets/cpu/llvm/builder.h"

namespace weft::cpu {

// Each works on scalars and on vectors. No operand, however wild, makes one trap or poison: the
// unused lanes of a last vector go through them too.

Value* emitCast(Builder& builder, Value* value, DType from, DType to);
/// Any but Cast and Select. `type` is the operands'.
Value* emitPointwise(Builder& builder, Op op, DType type, llvm::ArrayRef<Value*> operands);
/// From the 64 bits that a Constant or Scalar holds.
Value* emitNumber(Builder& builder, DType type, Value* bits);

/// Emits Exp, Expm1, Log, Log2, Log10, Log1p, Sin, Cos, Atan, Tanh or Erf inline, for floats or
/// doubles, in a vector or alone. Results are within 3 units in the last place, and follow C for
/// NaN, infinities, signed zeros and subnormals.
Value* emitElementary(Builder& builder, Op op, Value* operand);
Value* emitPow(Builder& builder, Value* base, Value* exponent);

}  // namespace weft::cpu
