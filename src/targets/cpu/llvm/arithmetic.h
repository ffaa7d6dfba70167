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

}  // namespace weft::cpu
