#pragma once

#include <span>
#include <string>

#include "ir/dtype.h"
#include "ir/op.h"

// Expressions of CUDA C++ for the primitives on one element. Operands are names, or other
// expressions that need no parentheses. A Bool is a byte that holds 0 or 1.

namespace weft::cuda {

std::string_view typeName(DType type);

std::string printCast(const std::string& value, DType from, DType to);
/// `type` is that of the last operand.
std::string printPointwise(Op op, DType type, std::span<const std::string> operands);
/// `bits` is an argument, which holds a number as a Scalar node does.
std::string printScalar(DType type, const std::string& bits);
std::string printConstant(DType type, int64_t bits);

std::string printIdentity(Op combiner, DType type);
/// A function object of two values. 16-bit floats are combined in floats, and rounded.
std::string printCombiner(Op combiner, DType type);
/// A statement, which other threads may be doing to the same `element`.
std::string printAtomicUpdate(Op combiner, DType type, const std::string& element,
                              const std::string& value);

}  // namespace weft::cuda
