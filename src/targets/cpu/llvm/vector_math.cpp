#include <limits>
#include <numbers>
#include <span>

#include "support/error.h"
#include "targets/cpu/llvm/arithmetic.h"
#include "targets/cpu/llvm/polynomials.h"

namespace weft::cpu {
namespace {

namespace intrinsic = llvm::Intrinsic;
using namespace polynomials;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// A float, a double or a vector of either, with which the functions read as formulas.
struct Real {
  Builder& b;
  Value* value;

  bool isDouble() const { return value->getType()->getScalarType()->isDoubleTy(); }
  template <typename T>
  T pick(T for_float, T for_double) const {
    return isDouble() ? for_double : for_float;
  }
  uint64_t mantissaBits() const { return pick(23, 52); }
  uint64_t bias() const { return pick(127, 1023); }

  Real with(Value* other) const { return {b, other}; }
  Real constant(double number) const {
    return with(llvm::ConstantFP::get(value->getType(), number));
  }
  Real call(intrinsic::ID id) const { return with(b.CreateUnaryIntrinsic(id, value)); }
  Real widened() const { return with(b.CreateFPExt(value, b.shapedLike(b.getDoubleTy(), value))); }
  Real castLike(Real other) const { return with(b.CreateFPCast(value, other.value->getType())); }

  Type* bitsType() const { return b.shapedLike(b.getIntNTy(pick(32, 64)), value); }
  Value* bits() const { return b.CreateBitCast(value, bitsType()); }
  Value* integer(uint64_t number) const { return llvm::ConstantInt::get(bitsType(), number); }
  Real fromBits(Value* pattern) const { return with(b.CreateBitCast(pattern, value->getType())); }
};

#define WEFT_OPERATOR(symbol, Result, expression)                                              \
  [[maybe_unused]] Result operator symbol(Real x, Real y) { return expression; }               \
  [[maybe_unused]] Result operator symbol(Real x, double y) { return x symbol x.constant(y); } \
  [[maybe_unused]] Result operator symbol(double x, Real y) { return y.constant(x) symbol y; }

WEFT_OPERATOR(+, Real, x.with(x.b.CreateFAdd(x.value, y.value)))
WEFT_OPERATOR(-, Real, x.with(x.b.CreateFSub(x.value, y.value)))
WEFT_OPERATOR(*, Real, x.with(x.b.CreateFMul(x.value, y.value)))
WEFT_OPERATOR(/, Real, x.with(x.b.CreateFDiv(x.value, y.value)))
WEFT_OPERATOR(<, Value*, x.b.CreateFCmpOLT(x.value, y.value))
WEFT_OPERATOR(>, Value*, x.b.CreateFCmpOGT(x.value, y.value))
#undef WEFT_OPERATOR

Value* equal(Real x, Real y) { return x.b.CreateFCmpOEQ(x.value, y.value); }
Value* equal(Real x, double y) { return equal(x, x.constant(y)); }
Real where(Value* test, Real x, Real y) { return x.with(x.b.CreateSelect(test, x.value, y.value)); }
Real where(Value* test, double x, Real y) { return where(test, y.constant(x), y); }
Real abs(Real x) { return x.call(intrinsic::fabs); }
/// Keeps NaN.
Real atMost(Real x, double limit) { return where(x > limit, limit, x); }

Real copysign(Real x, Real sign) {
  return x.with(x.b.CreateBinaryIntrinsic(intrinsic::copysign, x.value, sign.value));
}

Real mulAdd(Real x, Real y, Real z) {
  return x.with(
      x.b.CreateIntrinsic(intrinsic::fmuladd, {x.value->getType()}, {x.value, y.value, z.value}));
}
Real mulAdd(Real x, double y, Real z) { return mulAdd(x, x.constant(y), z); }

Real polynomial(Real x, std::span<const double> for_float, std::span<const double> for_double) {
  const std::span<const double> coefficients = x.pick(for_float, for_double);
  Value* total = x.constant(coefficients.back()).value;
  for (size_t k = coefficients.size() - 1; k-- > 0;) {
    total = mulAdd(x.with(total), x, x.constant(coefficients[k])).value;
  }
  return x.with(total);
}

/// The integer nearest to `x * scale`, as a real and in the low bits of an integer. Adding a large
/// constant rounds without a conversion, which AVX2 lacks for 64 bits.
std::pair<Real, Value*> nearestInteger(Real x, double scale) {
  const Real shifter = x.constant(x.pick(0x1.8p23, 0x1.8p52));
  const Real shifted = mulAdd(x, scale, shifter);
  return {shifted - shifter, x.b.CreateSub(shifted.bits(), shifter.bits())};
}

/// ln(2) in two parts, of which the first multiplies exactly by any exponent.
std::pair<double, double> splitLn2(Real x) {
  return x.pick(std::pair(0x1.62e4p-1, 0x1.7f7d1cf79abcap-20),
                std::pair(0x1.62e42feep-1, 0x1.a39ef35793c76p-33));
}

/// exp(x) = (1 + fraction) * 2^power.
struct Exponential {
  Real fraction;
  Value* power;
};

Exponential reduceExp(Real x) {
  const auto [n, power] = nearestInteger(x, std::numbers::log2e);
  const auto [high, low] = splitLn2(x);
  const Real r = mulAdd(n, -low, mulAdd(n, -high, x));
  return {mulAdd(r * r, polynomial(r, kExp32, kExp64), r), power};
}

/// For powers that a normal number can hold.
Real twoToThe(Real like, Value* power) {
  Builder& b = like.b;
  return like.fromBits(
      b.CreateShl(b.CreateAdd(power, like.integer(like.bias())), like.mantissaBits()));
}

/// Scales in two halves, so that overflow and subnormal results round as they should.
Real scale(Real x, Value* power) {
  Builder& b = x.b;
  Value* biased = b.CreateAdd(power, x.integer(2 * x.bias()));
  Value* half = b.CreateLShr(biased, 1);
  return x * x.fromBits(b.CreateShl(half, x.mantissaBits())) *
         x.fromBits(b.CreateShl(b.CreateSub(biased, half), x.mantissaBits()));
}

Real exp(Real x) {
  // Masked logits would otherwise underflow by arithmetic, which is slow on many processors.
  Value* vanishes = x < x.pick(-104.0, -746.0);
  const auto [fraction, power] = reduceExp(atMost(where(vanishes, 0, x), x.pick(89.0, 710.0)));
  return where(vanishes, 0, scale(fraction + 1, power));
}

/// For |x| up to 80.
Real moderateExpm1(const Exponential& parts) {
  const Real unit = twoToThe(parts.fraction, parts.power);
  return mulAdd(unit, parts.fraction, unit - 1);
}

Real expm1(Real x) {
  const Exponential parts = reduceExp(atMost(where(x < -50, -50, x), x.pick(89.0, 710.0)));
  return copysign(where(x > 50, scale(parts.fraction + 1, parts.power), moderateExpm1(parts)), x);
}

Real tanh(Real x) {
  const Real grown = moderateExpm1(reduceExp(atMost(abs(x), 20) * 2));
  return copysign(grown / (grown + 2), x);
}

/// For a positive, finite x: log(x) = exponent * ln(2) + rest.
std::pair<Real, Real> reduceLog(Real x) {
  Builder& b = x.b;
  Value* subnormal = x < x.pick(0x1p-126, 0x1p-1022);
  const Real normal = where(subnormal, x * 0x1p60, x);
  // This offset carries into the exponent at sqrt(2), which centres the mantissa on 1.
  Value* root_half = x.constant(std::numbers::sqrt2 / 2).bits();
  Value* moved = b.CreateAdd(normal.bits(), b.CreateSub(x.constant(1).bits(), root_half));
  Value* mantissa = b.CreateAnd(moved, (uint64_t{1} << x.mantissaBits()) - 1);
  const Real f = x.fromBits(b.CreateAdd(mantissa, root_half)) - 1;

  const double unit = x.pick(0x1p23, 0x1p52);
  const double zero = unit + static_cast<double>(x.bias());
  const Real field =
      x.fromBits(b.CreateOr(b.CreateLShr(moved, x.mantissaBits()), x.constant(unit).bits()));
  const Real exponent = field - where(subnormal, zero + 60, x.constant(zero));

  const Real s = f / (f + 2);
  const Real z = s * s;
  return {exponent, mulAdd(s, z * polynomial(z, kLog32, kLog64) - f, f)};
}

Real withLogEdges(Real x, Real result) {
  return where(x < 0, kNan, where(equal(x, 0), -kInfinity, where(x < kInfinity, result, x)));
}

Real log(Real x) {
  const auto [exponent, rest] = reduceLog(x);
  const auto [high, low] = splitLn2(x);
  return withLogEdges(x, mulAdd(exponent, high, mulAdd(exponent, low, rest)));
}

Real log2(Real x) {
  const auto [exponent, rest] = reduceLog(x);
  return withLogEdges(x, mulAdd(rest, std::numbers::log2e, exponent));
}

/// Powers of ten must give whole numbers, which takes more than the result's precision.
Real log10(Real x) {
  if (x.isDouble()) return x.with(x.b.callPerLane("log10", {x.value}));
  return (log(x.widened()) * std::numbers::log10e).castLike(x);
}

Real log1p(Real x) {
  const Real sum = x + 1;
  const Real plain = log(sum);
  const Real lost = x - (sum - 1);
  return where(equal(x, 0), x, where(abs(plain) < kInfinity, plain + lost / sum, plain));
}

Real sinOrCos(Real x, bool cosine) {
  Builder& b = x.b;
  // pi / 2 in parts of 33 bits, whose products with a 20-bit quadrant number are exact.
  constexpr double kLargest = 1e6;
  const Real wide = x.widened();
  const auto [n, count] = nearestInteger(wide, 2 / std::numbers::pi);
  const Real rough = mulAdd(n, -0x1.921fb544p0, wide);
  const Real r = x.isDouble()
                     ? mulAdd(n, -0x1.3198a2e037073p-69, mulAdd(n, -0x1.0b4611a6p-34, rough))
                     : mulAdd(n, -0x1.0b4611a626331p-34, rough).castLike(x);
  const Real z = r * r;
  const Real sine = mulAdd(r * z, polynomial(z, kSin32, kSin64), r);
  const Real half = x.constant(-0.5);
  const Real cos = mulAdd(mulAdd(z, polynomial(z, kCos32, kCos64), half), z, x.constant(1));

  Value* quadrant = b.CreateAdd(b.CreateTrunc(count, x.bitsType()), x.integer(cosine ? 1 : 0));
  const Real size = where(b.CreateIsNotNull(b.CreateAnd(quadrant, 1)), cos, sine);
  Value* sign = b.CreateShl(b.CreateAnd(quadrant, 2), x.pick(30, 62));
  const Real value = x.fromBits(b.CreateXor(size.bits(), sign));

  llvm::AllocaInst* result = b.variable((cosine ? value : where(equal(x, 0), x, value)).value);
  Value* huge = abs(x) > kLargest;
  b.branch(b.CreateNot(b.any(huge)), nullptr, [&] {
    Value* exact = b.callPerLane(cosine ? "cos" : "sin", {x.value});
    b.CreateStore(b.CreateSelect(huge, exact, b.read(result)), result);
  });
  return x.with(b.read(result));
}

Real atan(Real x) {
  Value* steep = abs(x) > 1;
  const Real t = where(steep, 1 / abs(x), abs(x));
  const Real z = t * t;
  const Real angle = mulAdd(t * z, polynomial(z, kAtan32, kAtan64), t);
  return copysign(where(steep, std::numbers::pi / 2 - angle, angle), x);
}

Real erf(Real x) {
  const Real size = atMost(abs(x), x.pick(4.0, 6.0));
  const Real near = mulAdd(size, polynomial(size * size, kErfNear32, kErfNear64), size);
  const auto [fraction, power] = reduceExp(polynomial(size - 1, kErfFar32, kErfFar64));
  const Real far = 1 - (fraction + 1) * twoToThe(x, power);
  return copysign(where(size > 1, far, near), x);
}

}  // namespace

Value* emitElementary(Builder& builder, Op op, Value* operand) {
  const Real x{builder, operand};
  switch (op) {
    case Op::Exp: return exp(x).value;
    case Op::Expm1: return expm1(x).value;
    case Op::Log: return log(x).value;
    case Op::Log2: return log2(x).value;
    case Op::Log10: return log10(x).value;
    case Op::Log1p: return log1p(x).value;
    case Op::Sin: return sinOrCos(x, false).value;
    case Op::Cos: return sinOrCos(x, true).value;
    case Op::Atan: return atan(x).value;
    case Op::Tanh: return tanh(x).value;
    case Op::Erf: return erf(x).value;
    default: throw InternalError("not an elementary function");
  }
}

Value* emitPow(Builder& b, Value* base, Value* exponent) {
  const Real x{b, base};
  const Real y{b, exponent};
  // The logarithm needs more precision than the result has. For floats, doubles provide it.
  if (x.isDouble()) return b.callPerLane("pow", {base, exponent});
  const Real size =
      where(equal(abs(x), 1), 1, exp(y.widened() * log(abs(x).widened())).castLike(x));

  const auto is_whole = [](Real v) { return equal(v.call(intrinsic::trunc), v); };
  Value* odd = b.CreateAnd(is_whole(y), b.CreateNot(is_whole(y * 0.5)));
  Value* negative = b.CreateAnd(x<0, x> - kInfinity);
  const Real result = where(b.CreateAnd(negative, b.CreateNot(is_whole(y))), kNan,
                            where(odd, copysign(size, x), size));
  return where(equal(y, 0), 1, result).value;
}

}  // namespace weft::cpu
