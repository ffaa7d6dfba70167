#pragma once

#include "ir/op.h"
#include "stablehlo/shapes.h"

namespace weft::stablehlo {

/// A pointwise primitive other than Cast, with the meaning that `Graph` gives it wherever StableHLO
/// leaves the choice to a compiler. Any operand may have no dimensions.
Value compute(Op op, const Values& operands);
Value cast(Value x, DType type);

inline Value operator+(Value a, Value b) { return compute(Op::Add, {a, b}); }
inline Value operator-(Value a, Value b) { return compute(Op::Sub, {a, b}); }
inline Value operator*(Value a, Value b) { return compute(Op::Mul, {a, b}); }
inline Value operator/(Value a, Value b) { return compute(Op::Div, {a, b}); }
inline Value operator&(Value a, Value b) { return compute(Op::And, {a, b}); }
inline Value operator|(Value a, Value b) { return compute(Op::Or, {a, b}); }
inline Value operator^(Value a, Value b) { return compute(Op::Xor, {a, b}); }
inline Value operator~(Value x) { return compute(Op::Not, {x}); }

/// An integer of `like`'s element type.
inline Value integerLike(Value like, int64_t value) {
  return literal(like.builder(), like.element(), value);
}
/// Between 0 and `extent - 1`.
Value clampIndex(Value index, int64_t extent);

}  // namespace weft::stablehlo
