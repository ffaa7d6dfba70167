#include "ir/coins.h"
#include "torch/device/generator.h"
#include "torch/ops/formulas.h"

namespace weft::aten {
namespace {

using OptionalGenerator = std::optional<at::Generator>;

/// 64 random bits for each element of a tensor, drawn in row-major order.
Expr randomBits(const Tensor& like, const OptionalGenerator& generator) {
  require(like.numel() > 0 && !like.is_neg() && !hasInternalOverlap(like) &&
          !isHostGenerator(generator));
  const auto [offset, seed] = recorder().draws(takeDraws(generator, like.numel()), like.numel());
  const Expr counter = iota(recorder().graph(), like.sizes()).to(DType::U64) + offset;
  return pointwise(Op::RandomBits, {counter, seed});
}

/// Uniform on [0, 1), from the low `precision` bits.
Expr unitInterval(Expr bits, DType type, int precision) {
  const Expr kept = bits & integerConstant(bits.graph(), DType::U64, (int64_t{1} << precision) - 1);
  return kept.to(precision < 32 ? DType::I32 : DType::I64).to(type) * std::ldexp(1.0, -precision);
}

/// With as many bits as `type` can hold, so that rounding to it never gives 1.
Expr unitInterval(Expr bits, DType type) {
  constexpr std::array kPrecisions{11, 8, 24, 53};
  return unitInterval(bits, mathType(type),
                      kPrecisions[static_cast<size_t>(type) - static_cast<size_t>(DType::F16)]);
}

Tensor uniform(const Tensor& self, double low, double high, const OptionalGenerator& generator) {
  const DType type = floatTypeOf(self);
  require(low <= high && high - low <= largestFinite(type));
  const Expr from = number(low, type).to(mathType(type));
  const Expr to = number(high, type).to(mathType(type));
  const Expr value = mulAdd(unitInterval(randomBits(self, generator), type), to - from, from)
                         .to(type)
                         .to(from.type());
  return write(self, where(value < to, value, from));
}

Tensor normal(const Tensor& self, double centre, double deviation,
              const OptionalGenerator& generator) {
  const DType type = mathType(floatTypeOf(self));
  require(deviation >= 0);
  const Expr scale = number(deviation, type);
  const Expr shift = number(centre, type);
  // Box and Muller's transform. A float takes both of its uniform numbers from one draw.
  const Expr bits = randomBits(self, generator);
  const Expr more_bits = type == DType::F64 ? randomBits(self, generator) : bits >> 32;
  const Expr radius = sqrt(-2 * log(1 - unitInterval(bits, type)));
  return write(self, mulAdd(radius * cos((2 * std::numbers::pi) * unitInterval(more_bits, type)),
                            scale, shift));
}

/// The logarithm of a uniform number. It is finite and never zero, because sampling divides by it.
Expr logOfUniform(Expr bits, DType type) {
  return log(max(unitInterval(bits, type), type == DType::F64 ? 0x1p-54 : 0x1p-25));
}

Tensor exponential(const Tensor& self, double rate, const OptionalGenerator& generator) {
  const DType type = mathType(floatTypeOf(self));
  require(rate > 0);
  const Expr scale = number(-1 / rate, type);
  return write(self, logOfUniform(randomBits(self, generator), type) * scale);
}

/// Each category waits for an exponential time, at its weight's rate, and the first one wins.
Tensor oneCategory(const Tensor& self, int64_t count, bool /*replaces*/,
                   const OptionalGenerator& generator) {
  // Eager's limit.
  constexpr int64_t kMaxCategories = int64_t{1} << 24;
  require(count == 1 && (self.dim() == 1 || self.dim() == 2) && self.size(-1) <= kMaxCategories);
  const Expr weights = readMath(self, floatTypeOf(self));
  const size_t along = self.dim() - 1;
  const Expr waits = -logOfUniform(randomBits(self, generator), weights.type());
  check(~((weights >= 0) & (weights < kInfinity)),
        "probability tensor contains either `inf`, `nan` or element < 0");
  check(reduce(Op::Max, weights, dimBit(along)) <= 0,
        "invalid multinomial distribution (sum of probabilities <= 0)");
  // A quotient could overflow or vanish, and so make a tie.
  const Expr lead = inMemory(log(weights) - log(waits));
  const Expr place = coordinate(lead.graph(), self.sizes(), along).to(DType::I32);
  const Expr wins = equal(lead, reduce(Op::Max, lead, dimBit(along)));
  return tensorOf(reduce(Op::Max, where(wins, place, 0), dimBit(along)).to(DType::I64));
}

/// True with probability `chance`.
Expr coinFlips(const Tensor& like, double chance, const OptionalGenerator& generator) {
  require(chance >= 0 && chance <= 1);
  const Expr limit = number(limitOfCoin(chance), DType::I64);
  return comesUp(randomBits(like, generator), limit);
}

Tensor bernoulli(const Tensor& self, double chance, const OptionalGenerator& generator) {
  require(!isWideUnsigned(typeOf(self)));
  return write(self, coinFlips(self, chance, generator));
}

Tensor bernoulliEach(const Tensor& self, const Tensor& chances,
                     const OptionalGenerator& generator) {
  require(chances.sizes() == self.sizes() && !isWideUnsigned(typeOf(self)));
  const Expr chance = readMath(chances, floatTypeOf(chances));
  const Expr unit = unitInterval(randomBits(self, generator), chance.type());
  check(~((chance >= 0) & (chance <= 1)), "bernoulli expects every probability to be in [0, 1]");
  return write(self, unit < chance);
}

Tensor randomIntegers(const Tensor& self, int64_t low, std::optional<int64_t> high,
                      const OptionalGenerator& generator) {
  // Within this bound, the bias of a remainder of 64 bits is below one part in 2^31.
  constexpr int64_t kBound = int64_t{1} << 32;
  const DType type = typeOf(self);
  const int64_t end = high.value_or(low);
  require(low < end && low >= -kBound && end <= kBound &&
          (type == DType::I64 || type == DType::I32));
  const Expr first = number(low, type);
  number(end - 1, type);
  return write(self,
               (randomBits(self, generator) % number(end - low, DType::U64)).to(type) + first);
}

Results dropout(const Tensor& self, double rate, std::optional<bool> training) {
  const DType type = floatTypeOf(self);
  require(training.value_or(true));
  const Expr x = readMath(self, type);
  const Expr kept = coinFlips(self, 1 - rate, std::nullopt);
  const Expr scale = convertedNumber(rate == 1 ? 0 : 1 / (1 - rate), x.type());
  return {tensorLike(self, (x * kept.to(x.type()) * scale).to(type)), tensorLike(self, kept)};
}

Tensor dropoutBackward(const Tensor& grad, const Tensor& mask, double scale) {
  const Elementwise e(Accepts::Floats, {grad, mask});
  return e.result(e[0] * e[1] * e.parameter(scale));
}

}  // namespace

void addRandom(OperatorTable& table) {
  table.lower("uniform_", uniform);
  table.lower("normal_", normal);
  table.lower("exponential_", exponential);
  table.lower("bernoulli_.float", bernoulli);
  table.lowerChecked({"bernoulli_.Tensor"}, bernoulliEach);
  table.lowerChecked({"multinomial"}, oneCategory);
  table.lower("random_.from", randomIntegers);
  table.lower("native_dropout", dropout);
  table.lower("native_dropout_backward", dropoutBackward);
}

}  // namespace weft::aten
