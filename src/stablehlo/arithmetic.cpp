#include "stablehlo/arithmetic.h"

#include <algorithm>
#include <cmath>

#include "codegen/kernel.h"
#include "ir/range.h"

namespace weft::stablehlo {
namespace {

Value elementwise(std::string_view name, Values operands) {
  const Type type = std::ranges::max(operands, {}, &Value::rank).type();
  for (Value& operand : operands) operand = expand(operand, type.sizes);
  return operands[0].builder().add(name, operands, type);
}

std::string_view nameOfSimple(Op op) {
  switch (op) {
    case Op::Neg: return "negate";
    case Op::Abs: return "abs";
    case Op::Add: return "add";
    case Op::Sub: return "subtract";
    case Op::Mul: return "multiply";
    case Op::Div: return "divide";
    case Op::Rem: return "remainder";
    case Op::Pow: return "power";
    case Op::Max: return "maximum";
    case Op::Min: return "minimum";
    case Op::Floor: return "floor";
    case Op::Ceil: return "ceil";
    case Op::Round: return "round_nearest_even";
    case Op::Sqrt: return "sqrt";
    case Op::Exp: return "exponential";
    case Op::Expm1: return "exponential_minus_one";
    case Op::Log: return "log";
    case Op::Log1p: return "log_plus_one";
    case Op::Sin: return "sine";
    case Op::Cos: return "cosine";
    case Op::Tanh: return "tanh";
    case Op::Erf: return "chlo.erf";
    case Op::Not: return "not";
    case Op::And: return "and";
    case Op::Or: return "or";
    case Op::Xor: return "xor";
    default: throw InternalError("StableHLO has nothing for " + std::string(nameOf(op)));
  }
}

/// Exact for the powers of `base`.
Value logarithm(Value x, double base) {
  const Value near = compute(Op::Log, {x}) * numberLike(x, 1 / std::log(base));
  const Value whole = compute(Op::Round, {near});
  return choose(compare("EQ", compute(Op::Pow, {numberLike(x, base), whole}), x), whole, near);
}

Value copySign(Value magnitude, Value sign) {
  const Value bits =
      reform(sign, {sign.element() == DType::F64 ? DType::I64 : DType::I32, sign.sizes()});
  const Value size = compute(Op::Abs, {magnitude});
  return choose(compare("LT", bits, integerLike(bits, 0)), compute(Op::Neg, {size}), size);
}

/// The two divisors that can trap, 0 and -1, are replaced by 1.
Value divideIntegers(Op op, Value x, Value y) {
  Value divisor = choose(compare("EQ", y, integerLike(y, 0)), integerLike(y, 1), y);
  if (!isSignedInteger(y.element())) return elementwise(nameOfSimple(op), {x, divisor});
  const Value negates = compare("EQ", y, integerLike(y, -1));
  const Value result =
      elementwise(nameOfSimple(op), {x, choose(negates, integerLike(y, 1), divisor)});
  return op == Op::Rem ? result : choose(negates, compute(Op::Neg, {x}), result);
}

/// A negative or oversized count shifts everything out.
Value shift(Op op, Value x, Value count) {
  const Value zero = integerLike(x, 0);
  const Value most = integerLike(x, (8 * byteSize(x.element())) - 1);
  const Value fits = compare("GE", count, zero) & compare("LE", count, most);
  if (op == Op::ShiftRight && isSignedInteger(x.element()))
    return elementwise("shift_right_arithmetic", {x, choose(fits, count, most)});
  return choose(fits,
                elementwise(op == Op::ShiftLeft ? "shift_left" : "shift_right_logical", {x, count}),
                zero);
}

/// Threefry-2x32 with 20 rounds, as the other targets compute it.
Value threefry(Value counter, Value key) {
  constexpr std::array kRotations{13, 15, 26, 6, 17, 29, 16, 24};
  const auto left = [](Value x, int by) {
    return elementwise("shift_left", {x, integerLike(x, by)});
  };
  const auto right = [](Value x, int by) {
    return elementwise("shift_right_logical", {x, integerLike(x, by)});
  };
  const auto low = [](Value pair) { return convert(pair, DType::U32); };
  std::array<Value, 3> keys{low(key), low(right(key, 32))};
  keys[2] = keys[0] ^ keys[1] ^ integerLike(keys[0], 0x1BD11BDA);

  Value x = low(counter) + keys[0];
  Value y = low(right(counter, 32)) + keys[1];
  for (int round = 0; round < 20; ++round) {
    const int by = kRotations[round % 8];
    x = x + y;
    y = (left(y, by) | right(y, 32 - by)) ^ x;
    if (round % 4 != 3) continue;
    const int injection = (round / 4) + 1;
    x = x + keys[injection % 3];
    y = y + (keys[(injection + 1) % 3] + integerLike(y, injection));
  }
  return convert(x, DType::U64) | left(convert(y, DType::U64), 32);
}

/// StableHLO has only logic on bools.
Value onBools(Op op, Values operands) {
  switch (op) {
    case Op::Add:
    case Op::Max: return elementwise("or", operands);
    case Op::Mul:
    case Op::Min: return elementwise("and", operands);
    case Op::Sub: return elementwise("xor", operands);
    default:
      for (Value& operand : operands) operand = convert(operand, DType::U8);
      return cast(compute(op, operands), DType::Bool);
  }
}

}  // namespace

Value compute(Op op, const Values& operands) {
  const Value x = operands.front();
  const Value y = operands.back();
  const DType type = y.element();
  switch (op) {
    case Op::Select: return choose(x, operands[1], y);
    case Op::Equal: return compare("EQ", x, y);
    case Op::NotEqual: return compare("NE", x, y);
    case Op::Less: return compare("LT", x, y);
    case Op::LessEqual: return compare("LE", x, y);
    case Op::MulAdd: return (x * operands[1]) + y;
    case Op::Not:
    case Op::And:
    case Op::Or:
    case Op::Xor: return elementwise(nameOfSimple(op), operands);
    default: break;
  }
  if (type == DType::Bool) return onBools(op, operands);
  const bool is_unsigned = !isFloat(type) && !isSignedInteger(type);
  switch (op) {
    case Op::Neg: return is_unsigned ? integerLike(x, 0) - x : elementwise("negate", {x});
    case Op::Abs: return is_unsigned ? x : elementwise("abs", {x});
    case Op::Div:
    case Op::Rem:
      return isFloat(type) ? elementwise(nameOfSimple(op), operands) : divideIntegers(op, x, y);
    case Op::Trunc:
      return choose(compare("LT", x, numberLike(x, 0)), compute(Op::Ceil, {x}),
                    compute(Op::Floor, {x}));
    case Op::Log2: return logarithm(x, 2);
    case Op::Log10: return logarithm(x, 10);
    case Op::Atan: return elementwise("atan2", {x, numberLike(x, 1)});
    case Op::CopySign: return copySign(x, y);
    case Op::ShiftLeft:
    case Op::ShiftRight: return shift(op, x, y);
    case Op::RandomBits: return threefry(x, y);
    default: return elementwise(nameOfSimple(op), operands);
  }
}

Value cast(Value x, DType type) {
  if (x.element() == type) return x;
  if (const DType step = firstStepOfCast(x.element(), type); step != type)
    return cast(cast(x, step), type);
  if (isFloat(x.element()) && (type == DType::I32 || type == DType::I64)) {
    // Eager gives x86's answer for what does not fit: the lowest number. XLA would saturate.
    const int64_t lowest = Range::of(type).low;
    const Value wide = convert(x, mathType(x.element()));
    return choose(compare("LT", wide, numberLike(wide, -static_cast<double>(lowest))),
                  convert(wide, type), literal(x.builder(), type, lowest));
  }
  return type == DType::Bool ? compare("NE", x, numberLike(x, 0)) : convert(x, type);
}

Value clampIndex(Value index, int64_t extent) {
  return index.builder().add(
      "clamp", {integerLike(index, 0), index, integerLike(index, extent - 1)}, index.type());
}

}  // namespace weft::stablehlo
