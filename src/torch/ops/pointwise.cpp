#include <ATen/ops/addr.h>

#include "torch/ops/formulas.h"

namespace weft::aten {
namespace {

using enum Accepts;
using std::numbers::ln2;
using std::numbers::pi;

bool isBool(const Operand& operand) { return promotedType(operand) == at::kBool; }

/// Some of eager's 16-bit kernels round once in their vector loop, and after each step in the
/// scalar loop that takes what is left. This declines unless nothing is left on any hardware.
void requireWholeVectors(DType type, std::initializer_list<Operand> operands) {
  if (!isNarrowFloat(type) || capabilities().compiles_whole_graphs) return;
  const Tensor* first = nullptr;
  for (const Operand& operand : operands) {
    const Tensor* tensor = operand.tensor();
    if (tensor == nullptr || tensor->dim() == 0) continue;
    if (first == nullptr) first = tensor;
    require(tensor->is_non_overlapping_and_dense() && tensor->sizes() == first->sizes() &&
            tensor->strides() == first->strides());
  }
  require(first != nullptr && first->numel() % 64 == 0);
}

/// The integer 1, which is every operator's default, costs no multiplication.
Tensor addScaled(const Operand& self, const Operand& other, const Scalar& alpha, bool negate) {
  const Elementwise e(NumbersAndBool, {self, other});
  const Expr a = e[0];
  const Expr b = e[1];
  const bool is_bool = e.type() == DType::Bool;
  require((is_bool || !alpha.isBoolean()) && (isFloat(e.type()) || alpha.isIntegral(true)));
  if (alpha.isIntegral(true) && alpha.equal(1)) return e.result(negate ? a - b : a + b);
  if (!alpha.equal(1) && !alpha.equal(-1)) requireWholeVectors(e.type(), {self, other});
  return e.result(mulAdd(b, number(negate ? -alpha : alpha, e.type()).to(a.type()), a));
}

Tensor add(const Operand& self, const Operand& other, const Scalar& alpha) {
  return addScaled(self, other, alpha, false);
}

Tensor subtract(const Operand& self, const Operand& other, const Scalar& alpha) {
  require(!isBool(self) && !isBool(other));
  return addScaled(self, other, alpha, true);
}

/// One element, however it is broadcast.
bool isLone(const Operand& operand) {
  const Tensor* tensor = operand.tensor();
  for (int64_t d = 0; tensor != nullptr && d < tensor->dim(); ++d) {
    if (tensor->size(d) > 1 && tensor->stride(d) != 0) return false;
  }
  return true;
}

/// Eager does not round a lone multiplier or divisor to a 16-bit type.
Expr secondFactor(const Elementwise& e, const Operand& other) {
  return isLone(other) ? e.as(1, mathType(e.type())) : e[1];
}

Tensor multiply(const Operand& self, const Operand& other) {
  const Elementwise e(NumbersAndBool, {self, other});
  return e.result(e[0] * secondFactor(e, other));
}

Tensor divide(const Operand& self, const Operand& other) {
  const Elementwise e(AsFloats, {self, other});
  return e.result(e[0] / secondFactor(e, other));
}

Expr floorDivide(Expr a, Expr b, Rounding step) {
  const Expr remainder = a % b;
  const Expr excess = roundedUp(remainder, b).to(a.type());
  if (!isFloat(a.type())) return a / b - excess;
  // `floor(a / b)` would be wrong where the quotient rounds up to a whole number.
  const Expr near = step(step(step(a - remainder) / b) - excess);
  const Expr whole = floor(near) + (near - floor(near) > 0.5).to(a.type());
  return where(equal(b, 0), a / b, where(equal(near, 0), copysign(0, a / b), whole));
}

Expr truncDivide(Expr a, Expr b, Rounding step) {
  return isFloat(a.type()) ? trunc(step(a / b)) : a / b;
}

Expr truncRemainder(Expr a, Expr b, Rounding /*step*/) { return a % b; }
Expr floorRemainder(Expr a, Expr b, Rounding /*step*/) {
  const Expr remainder = a % b;
  return where(roundedUp(remainder, b), remainder + b, remainder);
}

template <Expr (*Formula)(Expr, Expr, Rounding)>
Tensor wholeDivision(const Operand& self, const Operand& other) {
  const Elementwise e(Numbers, {self, other});
  // Eager finds a quotient by a lone divisor in full precision, and else rounds each step.
  const bool is_precise = (Formula == truncDivide || Formula == floorDivide) && isLone(other);
  const DType step_type = is_precise ? mathType(e.type()) : e.type();
  const Expr a = e[0];
  const Expr b = e.as(1, step_type).to(a.type());
  if (!isFloat(e.type())) {
    if (const std::optional<Scalar> known = other.hostValue()) {
      const uint64_t kept_bits = static_cast<uint64_t>(known->toLong())
                                 << (64 - (8 * byteSize(e.type())));
      TORCH_CHECK(kept_bits != 0, "ZeroDivisionError");
    } else {
      check(equal(b, 0), "ZeroDivisionError");
    }
  }
  return e.result(Formula(a, b, {step_type}));
}

Tensor divideWithMode(const Operand& self, const Operand& other,
                      const std::optional<std::string>& mode) {
  if (!mode) return divide(self, other);
  require(mode == "trunc" || mode == "floor");
  return mode == "trunc" ? wholeDivision<truncDivide>(self, other)
                         : wholeDivision<floorDivide>(self, other);
}

/// Wraps around as repeated multiplication does, and truncates the result of a negative exponent.
/// It takes less work if the exponent is known to have few `bits`.
Expr integerPower(Expr base, Expr exponent, int64_t bits = 64) {
  // After this many squarings an even base is 0, and an odd one is 1 + t where t * t * t is 0.
  const int64_t squarings = std::max<int64_t>(3, ((8 * byteSize(base.type())) + 2) / 3 - 2);
  Expr result = base.constant(1);
  Expr factor = base;
  Expr rest = exponent;
  for (int64_t i = 0; i < std::min(bits, squarings); ++i) {
    result = where(equal(rest & 1, 0), result, result * factor);
    factor = square(factor);
    rest = rest >> 1;
  }
  if (bits <= squarings) return result;
  // So three terms of the binomial series stand for all the remaining bits.
  const Expr t = factor - 1;
  const Expr series = 1 + rest * t + rest * (rest - 1) * (t * (t >> 1));
  const Expr vanishes = (equal(factor, 0) & (rest > 0)) | ((exponent < 0) & notEqual(abs(base), 1));
  return where(vanishes, 0, where(equal(factor, 0), result, result * series));
}

Expr power(Expr base, Expr exponent) {
  return isFloat(base.type()) ? pow(base, exponent) : integerPower(base, exponent);
}

Tensor inverseRoot(const Tensor& self) {
  const Elementwise e(AsFloats, {self});
  requireWholeVectors(e.type(), {self});
  return e.result(rsqrt(e[0]));
}

Tensor powerOfNumber(const Tensor& self, const Scalar& exponent) {
  const Elementwise e(Numbers, {self}, promotedType({self, exponent}));
  const Expr x = e[0];
  const double n = exponent.toDouble();
  if (n == 0) return e.result(x.constant(1));
  if (n == 1) return e.result(x);
  if (n == 2) return e.result(x * x);
  // Eager has short cuts for bfloat16, which round each step, and none for float16.
  const Rounding step{e.type() == DType::BF16 ? e.type() : x.type()};
  if (n == 3) return e.result(step(x * x) * x);
  if (!isFloat(e.type())) {
    require(n > 0);
    return e.result(integerPower(x, number(exponent, e.type()), std::ilogb(n) + 1));
  }
  if (n == 0.5 && e.type() != DType::F16) return e.result(sqrt(x));
  if (n == -0.5 && e.type() != DType::F16) return inverseRoot(self);
  if (n == -1) return e.result(1 / x);
  if (n == -2) return e.result(1 / step(x * x));
  return e.result(pow(x, number(exponent, e.type()).to(x.type())));
}

Tensor numberToPower(const Scalar& base, const Tensor& exponent) {
  const Elementwise e(Numbers, {base, exponent});
  return tensorOf(power(e[0], e[1]).to(e.type()));
}

Tensor clamp(const Tensor& self, const Operand& low, const Operand& high) {
  require(!low.isAbsent() || !high.isAbsent());
  const bool by_tensors = low.tensor() != nullptr || high.tensor() != nullptr;
  const Elementwise e = by_tensors ? Elementwise(Numbers, {self, low, high})
                                   : Elementwise(Numbers, {self}, promotedType({self, low, high}));
  const auto bound = [&](size_t position, const Operand& operand) {
    const std::optional<Scalar> known = operand.hostValue();
    return known && !by_tensors ? number(*known, e.type()).to(mathType(e.type())) : e[position];
  };
  Expr x = e[0];
  if (!low.isAbsent()) x = max(x, bound(1, low));
  if (!high.isAbsent()) x = min(x, bound(2, high));
  return e.result(x);
}

Tensor choose(const Tensor& condition, const Tensor& self, const Tensor& other) {
  require(condition.scalar_type() == at::kBool);
  const Elementwise e(NumbersAndBool, {condition, self, other}, promotedType({self, other}));
  return e.result(where(e.as(0, DType::Bool), e.as(1, e.type()), e.as(2, e.type())));
}

Tensor lerp(const Tensor& self, const Tensor& end, const Operand& weight) {
  const Tensor* weights = weight.tensor();
  require(end.dtype() == self.dtype() && (weights == nullptr || weights->dtype() == self.dtype()));
  const Elementwise e = weights != nullptr ? Elementwise(Floats, {self, end, weight})
                                           : Elementwise(Floats, {self, end});
  const std::optional<Scalar> known = weight.hostValue();
  const Expr w = known ? e.parameter(*known) : e[2];
  const Expr a = e[0];
  const Expr b = e[1];
  // Starting from the nearer end makes both ends exact.
  const Expr near_start = abs(w) < 0.5;
  return e.result(mulAdd(where(near_start, w, w - 1), b - a, where(near_start, a, b)));
}

Tensor addProduct(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& value) {
  const Elementwise e(Numbers, {self, a, b});
  return e.result(e[0] + e.parameter(value) * e[1] * e[2]);
}

Tensor addQuotient(const Tensor& self, const Tensor& a, const Tensor& b, const Scalar& value) {
  require(a.is_floating_point() || b.is_floating_point());
  const Elementwise e(Floats, {self, a, b});
  return e.result(e[0] + e.parameter(value) * e[1] / e[2]);
}

Tensor addOuterProduct(const Tensor& self, const Tensor& left, const Tensor& right,
                       const Scalar& beta, const Scalar& alpha) {
  require(left.dim() == 1 && right.dim() == 1 && self.dim() <= 2 && !beta.isBoolean() &&
          !alpha.isBoolean());
  const Tensor column = makeTensor({left.size(0), 1}, {left.stride(0), 1}, left.scalar_type());
  const Elementwise e(Floats, {self, column, right});
  const Rounding step{e.type()};
  const auto weight = [&](const Scalar& value) { return step(number(value, e.type())); };
  const Expr product = step(step(weight(alpha) * step(read(left)).reshape(column.sizes())) * e[2]);
  // A zero weight hides NaN and infinities.
  const Expr total = where(equal(weight(beta), 0), product, step(weight(beta) * e[0]) + product);
  require(total.hasSizes(Ints{left.size(0), right.size(0)}));
  return e.result(total);
}

/// Eager knows this form by the address of `self`, which a boxed call loses. It would be resized.
Tensor& addOuterProductInPlace(Tensor& self, const Tensor& left, const Tensor& right,
                               const Scalar& beta, const Scalar& alpha) {
  TORCH_CHECK(self.sizes().equals({left.numel(), right.numel()}), "addr_ expected sizes [",
              left.numel(), ", ", right.numel(), "], but got ", self.sizes());
  return at::addr_out(self, self, left, right, beta, alpha);
}

Tensor nanToNumber(const Tensor& self, std::optional<double> nan, std::optional<double> high,
                   std::optional<double> low) {
  const DType type = floatTypeOf(self);
  const auto replacement = [&](double value) {
    return convertedNumber(value, type).to(mathType(type));
  };
  const Expr x = readMath(self, type);
  const double largest = largestFinite(type);
  const Expr finite = where(equal(x, kInfinity), replacement(high.value_or(largest)),
                            where(equal(x, -kInfinity), replacement(low.value_or(-largest)), x));
  return tensorLike(self, where(isNan(x), replacement(nan.value_or(0)), finite).to(type));
}

Expr signBit(Expr x) { return isFloat(x.type()) ? copysign(1, x) < 0 : x < 0; }
Expr truth(Expr x) { return x.to(DType::Bool); }

Expr atan2(Expr y, Expr x) {
  // Equal sizes stand for both infinite; both zero give no angle of their own.
  const Expr slope =
      where(equal(y, 0) & equal(x, 0), 0, where(equal(abs(y), abs(x)), 1, abs(y) / abs(x)));
  return copysign(where(signBit(x), pi - atan(slope), atan(slope)), y);
}

/// The other side of a right triangle with hypotenuse 1, without cancellation near 1.
Expr otherSide(Expr x) { return sqrt((1 - x) * (1 + x)); }

Expr sinh(Expr x) {
  const Expr grown = expm1(abs(x));
  const Expr root = exp(0.5 * abs(x));  // Squared last, so that only a true overflow overflows.
  return copysign(where(abs(x) > 20, 0.5 * root * root, 0.5 * (grown + grown / (grown + 1))), x);
}

Expr cosh(Expr x) {
  const Expr root = exp(0.5 * abs(x));
  return 0.5 * root * root + 0.5 / (root * root);
}

Expr asinh(Expr x) {
  const Expr a = abs(x);
  const Expr huge = a > 1e9;
  const Expr result = log1p(where(huge, a - 1, a + a * a / (1 + sqrt(1 + a * a))));
  return copysign(where(huge, result + ln2, result), x);
}

Expr acosh(Expr x) {
  const Expr t = x - 1;
  const Expr huge = x > 1e9;
  const Expr result = log1p(where(huge, t, t + sqrt(t) * sqrt(t + 2)));
  return where(huge, result + ln2, result);
}

template <Op Direction>
Expr rounded(Expr x) {
  return isFloat(x.type()) ? pointwise(Direction, {x}) : x;
}

void addArithmetic(OperatorTable& table) {
  table.lower("add.Tensor", add);
  table.lower("sub.Tensor", subtract);
  table.lower("rsub.Tensor", [](const Operand& self, const Operand& other, const Scalar& alpha) {
    return subtract(other, self, alpha);
  });
  table.lower("mul.Tensor", multiply);
  table.lower("div.Tensor", divide);
  table.lowerChecked({"div.Tensor_mode"}, divideWithMode);
  table.lowerChecked({"floor_divide"}, wholeDivision<floorDivide>);
  table.lowerChecked({"fmod.Tensor"}, wholeDivision<truncRemainder>);
  table.lowerChecked({"remainder.Tensor", "remainder.Scalar_Tensor"},
                     wholeDivision<floorRemainder>);
  table.lower("pow.Tensor_Scalar", powerOfNumber);
  table.lower("pow.Scalar", numberToPower);
  lowerBinary(table, {"pow.Tensor_Tensor"}, Numbers, power);
  table.lower({"lerp.Scalar", "lerp.Tensor"}, lerp);
  table.lower("addcmul", addProduct);
  table.lower("addcdiv", addQuotient);
  table.lower("addr", addOuterProduct);
  table.library().impl("addr_", TORCH_FN(addOuterProductInPlace));
  lowerUnary(table, {"neg"}, Numbers, [](Expr x) { return -x; });
  lowerUnary(table, {"abs"}, Numbers, abs);
  lowerUnary(table, {"sign", "sgn"}, NumbersAndBool,
             [](Expr x) { return x.type() == DType::Bool ? x : sign(x); });
  lowerUnary(table, {"floor"}, Numbers, rounded<Op::Floor>);
  lowerUnary(table, {"ceil"}, Numbers, rounded<Op::Ceil>);
  lowerUnary(table, {"trunc"}, Numbers, rounded<Op::Trunc>);
  lowerUnary(table, {"round"}, Numbers, rounded<Op::Round>);
  lowerUnary(table, {"frac"}, Floats, [](Expr x) { return x - trunc(x); });
  lowerBinary(table, {"copysign.Tensor"}, AsFloats, copysign);
}

void addElementary(OperatorTable& table) {
  const auto unary = [&](const char* name, Expr (*formula)(Expr)) {
    lowerUnary(table, {name}, AsFloats, formula);
  };
  unary("reciprocal", [](Expr x) { return 1 / x; });
  unary("sqrt", sqrt);
  table.lower("rsqrt", inverseRoot);
  unary("exp", exp);
  unary("exp2", [](Expr x) { return pow(2, x); });
  unary("expm1", expm1);
  unary("log", log);
  unary("log2", log2);
  unary("log10", log10);
  unary("log1p", log1p);
  unary("erf", erf);
  unary("sin", sin);
  unary("cos", cos);
  unary("tan", [](Expr x) { return sin(x) / cos(x); });
  unary("asin", [](Expr x) { return atan(x / otherSide(x)); });
  unary("acos", [](Expr x) { return 2 * atan(sqrt((1 - x) / (1 + x))); });
  unary("atan", atan);
  unary("sinh", sinh);
  unary("cosh", cosh);
  unary("tanh", tanh);
  unary("asinh", asinh);
  unary("acosh", acosh);
  unary("atanh", [](Expr x) { return copysign(0.5 * log1p(2 * abs(x) / (1 - abs(x))), x); });
  lowerBinary(table, {"atan2"}, AsFloats, atan2);
  table.lower("xlogy.Tensor", [](const Operand& self, const Operand& other) {
    const Elementwise e(AsFloats, {self, other});
    const Expr x = e[0];
    const Expr y = e[1];
    return e.result(where(equal(x, 0) & ~isNan(y), 0, x * Rounding{e.type()}(log(y))));
  });
  lowerBinary(table, {"logaddexp"}, Floats, [](Expr a, Expr b) {
    return where(equal(a, b) & equal(abs(a), kInfinity), a, max(a, b) + log1p(exp(-abs(a - b))));
  });
}

void addComparisons(OperatorTable& table) {
  lowerBinary(table, {"eq.Tensor", "eq.Scalar"}, Anything, equal);
  lowerBinary(table, {"ne.Tensor", "ne.Scalar"}, Anything, notEqual);
  lowerBinary(table, {"lt.Tensor", "lt.Scalar"}, NumbersAndBool, operator<);
  lowerBinary(table, {"le.Tensor", "le.Scalar"}, NumbersAndBool, operator<=);
  lowerBinary(table, {"gt.Tensor", "gt.Scalar"}, NumbersAndBool, operator>);
  lowerBinary(table, {"ge.Tensor", "ge.Scalar"}, NumbersAndBool, operator>=);
  lowerBinary(table, {"maximum"}, NumbersAndBool, max);
  lowerBinary(table, {"minimum"}, NumbersAndBool, min);
  lowerBinary(table, {"fmax"}, NumbersAndBool,
              [](Expr a, Expr b) { return where((a < b) | isNan(a), b, a); });
  lowerBinary(table, {"fmin"}, NumbersAndBool,
              [](Expr a, Expr b) { return where((a > b) | isNan(a), b, a); });
  lowerUnary(table, {"isnan"}, Anything, isNan);
  lowerUnary(table, {"isposinf"}, Floats, [](Expr x) { return equal(x, kInfinity); });
  lowerUnary(table, {"isneginf"}, Floats, [](Expr x) { return equal(x, -kInfinity); });
  lowerUnary(table, {"signbit"}, Numbers, signBit);

  const Operand absent{c10::IValue()};
  table.lower({"clamp", "clamp.Tensor"}, clamp);
  table.lower({"clamp_min", "clamp_min.Tensor"},
              [=](const Tensor& self, const Operand& low) { return clamp(self, low, absent); });
  table.lower({"clamp_max", "clamp_max.Tensor"},
              [=](const Tensor& self, const Operand& high) { return clamp(self, absent, high); });
  table.lower("where.self", choose);
  table.lower("nan_to_num", nanToNumber);
}

void addLogic(OperatorTable& table) {
  lowerUnary(table, {"bitwise_not"}, IntegersAndBool, [](Expr x) { return ~x; });
  lowerBinary(table, {"bitwise_and.Tensor"}, IntegersAndBool, operator&);
  lowerBinary(table, {"bitwise_or.Tensor"}, IntegersAndBool, operator|);
  lowerBinary(table, {"bitwise_xor.Tensor"}, IntegersAndBool, operator^);
  lowerBinary(table, {"bitwise_left_shift.Tensor", "__lshift__.Tensor", "__lshift__.Scalar"},
              Integers, operator<<);
  lowerBinary(table, {"bitwise_right_shift.Tensor", "__rshift__.Tensor", "__rshift__.Scalar"},
              Integers, operator>>);
  lowerUnary(table, {"logical_not"}, NumbersAndBool, [](Expr x) { return ~truth(x); });
  lowerBinary(table, {"logical_and"}, NumbersAndBool,
              [](Expr a, Expr b) { return truth(a) & truth(b); });
  lowerBinary(table, {"logical_or"}, NumbersAndBool,
              [](Expr a, Expr b) { return truth(a) | truth(b); });
  lowerBinary(table, {"logical_xor"}, NumbersAndBool,
              [](Expr a, Expr b) { return truth(a) ^ truth(b); });
}

}  // namespace

void lowerUnary(OperatorTable& table, OperatorTable::Names names, Accepts accepts,
                Expr (*formula)(Expr)) {
  table.lower(names, [=](const Tensor& self) {
    const Elementwise e(accepts, {self}, self.scalar_type());
    return e.result(formula(e[0]));
  });
}

void lowerBinary(OperatorTable& table, OperatorTable::Names names, Accepts accepts,
                 Expr (*formula)(Expr, Expr)) {
  table.lower(names, [=](const Operand& self, const Operand& other) {
    const Elementwise e(accepts, {self, other});
    return e.result(formula(e[0], e[1]));
  });
}

void addPointwise(OperatorTable& table) {
  addArithmetic(table);
  addElementary(table);
  addComparisons(table);
  addLogic(table);
}

}  // namespace weft::aten
