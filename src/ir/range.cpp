#include "ir/range.h"

#include <algorithm>
#include <limits>

namespace weft {
namespace {

/// Holds any sum or product of two bounds.
using Wide = __int128;

/// A result that may wrap around may be anything.
Range spanning(DType type, std::initializer_list<Wide> corners) {
  const auto [low, high] = std::minmax(corners);
  const Range all = Range::of(type);
  if (low < all.low || high > all.high) return all;
  return {static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

Range truth(bool always, bool never) { return {always ? 1 : 0, never ? 0 : 1}; }

Range equality(Range a, Range b) {
  return truth(a.low == a.high && a == b, a.high < b.low || b.high < a.low);
}

Range negation(Range a) { return {1 - a.high, 1 - a.low}; }

Range rangeOfLogic(Op op, std::span<const Range> operands) {
  const Range a = operands.front();
  const Range b = operands.back();
  switch (op) {
    case Op::Cast: return negation(equality(a, {0, 0}));
    case Op::Not: return negation(a);
    case Op::And: return {a.low & b.low, a.high & b.high};
    case Op::Or: return {a.low | b.low, a.high | b.high};
    case Op::Equal: return equality(a, b);
    case Op::Xor:
    case Op::NotEqual: return negation(equality(a, b));
    case Op::Less: return truth(a.high < b.low, a.low >= b.high);
    case Op::LessEqual: return truth(a.high <= b.low, a.low > b.high);
    default: return Range::of(DType::Bool);
  }
}

Range rangeOfArithmetic(Op op, DType type, Range a, Range b) {
  const Wide low = a.low;
  const Wide high = a.high;
  switch (op) {
    case Op::Cast: return spanning(type, {low, high});
    case Op::Neg: return spanning(type, {-low, -high});
    case Op::Abs: return spanning(type, {std::max({low, -high, Wide{0}}), std::max(-low, high)});
    case Op::Add: return spanning(type, {low + b.low, high + b.high});
    case Op::Sub: return spanning(type, {low - b.high, high - b.low});
    case Op::Mul: return spanning(type, {low * b.low, low * b.high, high * b.low, high * b.high});
    case Op::Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::Div:
      if (b.low <= 0) break;
      return spanning(type, {low / b.low, low / b.high, high / b.low, high / b.high});
    case Op::Rem:
      if (b.low <= 0) break;
      return {std::clamp<int64_t>(a.low, 1 - b.high, 0),
              std::clamp<int64_t>(a.high, 0, b.high - 1)};
    default: break;
  }
  return Range::of(type);
}

}  // namespace

Range Range::of(DType type) {
  if (type == DType::Bool) return {0, 1};
  if (type == DType::I64 || !hasRange(type)) {
    return {std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max()};
  }
  const int64_t count = int64_t{1} << (8 * byteSize(type));
  return isSignedInteger(type) ? Range{-count / 2, (count / 2) - 1} : Range{0, count - 1};
}

Range unite(Range a, Range b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }

Range rangeOfPointwise(Op op, DType type, std::span<const Range> operands) {
  if (op == Op::Select) {
    if (operands[0].low == operands[0].high) return operands[operands[0].low == 1 ? 1 : 2];
    return unite(operands[1], operands[2]);
  }
  if (type == DType::Bool) return rangeOfLogic(op, operands);
  return rangeOfArithmetic(op, type, operands.front(), operands.back());
}

Range rangeOfSum(DType type, Range terms, int64_t count) {
  return spanning(type, {terms.low, terms.high, Wide{terms.low} * count, Wide{terms.high} * count});
}

}  // namespace weft
