#include "torch/ops/formulas.h"

namespace weft::aten {
namespace {

using enum Accepts;

constexpr double kRootHalf = std::numbers::sqrt2 / 2;
constexpr double kRootTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kGeluCubic = 0.044715;

bool usesTanh(const std::string& approximation) {
  require(approximation == "none" || approximation == "tanh");
  return approximation == "tanh";
}

Expr geluTanh(Expr x) { return tanh(kRootTwoOverPi * (x + kGeluCubic * (x * x * x))); }

Tensor gelu(const Tensor& self, const std::string& approximation) {
  const Elementwise e(Floats, {self});
  const Expr x = e[0];
  return e.result(0.5 * x * (1 + (usesTanh(approximation) ? geluTanh(x) : erf(x * kRootHalf))));
}

Tensor geluBackward(const Tensor& grad, const Tensor& self, const std::string& approximation) {
  const Elementwise e(Floats, {grad, self});
  const Expr x = e[1];
  if (!usesTanh(approximation)) {
    const Expr density = (kRootTwoOverPi / 2) * exp(-0.5 * x * x);
    return e.result(e[0] * (0.5 * (1 + erf(x * kRootHalf)) + x * density));
  }
  const Expr t = geluTanh(x);
  const Expr inner_slope = kRootTwoOverPi * (1 + (3 * kGeluCubic) * x * x);
  return e.result(e[0] * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * inner_slope));
}

Tensor threshold(const Tensor& self, const Scalar& limit, const Scalar& value) {
  const Elementwise e(Numbers, {self, self});
  const Expr x = e[0];
  return e.result(where(x <= e.parameter(limit), e.parameter(value), x));
}

Tensor thresholdBackward(const Tensor& grad, const Tensor& self, const Scalar& limit) {
  const Elementwise e(Numbers, {self, grad});
  return e.result(where(e[0] <= e.parameter(limit), 0, e[1]));
}

Tensor leakyRelu(const Tensor& self, const Scalar& slope) {
  const Elementwise e(Floats, {self});
  const Expr x = e[0];
  return e.result(where(x > 0, x, x * e.parameter(slope)));
}

Tensor leakyReluBackward(const Tensor& grad, const Tensor& self, const Scalar& slope,
                         bool is_result) {
  require(!is_result || slope.toDouble() >= 0);
  const Elementwise e(Floats, {self, grad});
  return e.result(where(e[0] > 0, e[1], e[1] * e.parameter(slope)));
}

Tensor hardtanh(const Tensor& self, const Scalar& low, const Scalar& high) {
  const DType type = typeOf(self);
  require(isFloat(type) || (type != DType::Bool && !isWideUnsigned(type) && low.isIntegral(false) &&
                            high.isIntegral(false)));
  const auto bound = [&](const Scalar& value) { return number(value, type).to(mathType(type)); };
  return tensorLike(self, min(max(readMath(self, type), bound(low)), bound(high)).to(type));
}

Tensor hardtanhBackward(const Tensor& grad, const Tensor& self, const Scalar& low,
                        const Scalar& high) {
  const Elementwise e(Floats, {grad, self});
  const Expr x = e[1];
  return e.result(where((x <= e.parameter(low)) | (x >= e.parameter(high)), 0, e[0]));
}

Tensor elu(const Tensor& self, const Scalar& alpha, const Scalar& scale,
           const Scalar& input_scale) {
  const Elementwise e(Floats, {self});
  const Expr x = e[0];
  const Expr negative =
      expm1(x * e.parameter(input_scale)) * (e.parameter(alpha) * e.parameter(scale));
  return e.result(where(x < 0, negative, x * e.parameter(scale)));
}

Tensor eluBackward(const Tensor& grad, const Scalar& alpha, const Scalar& scale,
                   const Scalar& input_scale, bool is_result, const Tensor& self) {
  require(!is_result || alpha.toDouble() >= 0);
  const Elementwise e(Floats, {grad, self});
  const Expr x = e[1];
  const Expr rate = e.parameter(input_scale);
  const Expr depth = e.parameter(alpha) * e.parameter(scale);
  const Expr negative = rate * (is_result ? x + depth : depth * exp(x * rate));
  return e.result(e[0] * where(x <= 0, negative, e.parameter(scale)));
}

Tensor softplus(const Tensor& self, const Scalar& beta, const Scalar& limit) {
  const Elementwise e(Floats, {self});
  const Expr x = e[0];
  const Expr scaled = x * e.parameter(beta);
  return e.result(where(scaled > e.parameter(limit), x, log1p(exp(scaled)) / e.parameter(beta)));
}

Tensor softplusBackward(const Tensor& grad, const Tensor& self, const Scalar& beta,
                        const Scalar& limit) {
  const Elementwise e(Floats, {grad, self});
  const Expr scaled = e[1] * e.parameter(beta);
  const Expr grown = exp(scaled);
  return e.result(where(scaled > e.parameter(limit), e[0], e[0] * grown / (grown + 1)));
}

Tensor sigmoidBackward(const Tensor& grad, const Tensor& output) {
  const Elementwise e(Floats, {grad, output});
  // Eager rounds each step in float16, but not in bfloat16.
  const Rounding step{e.type() == DType::BF16 ? DType::F32 : e.type()};
  const Expr y = e[1];
  return e.result(step(e[0] * step(1 - y)) * y);
}

Expr siluBackward(Expr grad, Expr x) {
  const Expr s = sigmoid(x);
  return grad * s * (1 + x * (1 - s));
}

Expr mishBackward(Expr grad, Expr x) {
  const Expr t = tanh(log1p(exp(x)));
  return grad * (t + x * sigmoid(x) * (1 - t * t));
}

Expr hardswishBackward(Expr grad, Expr x) {
  return where(x <= -3, 0, where(x < 3, grad * (x / 3 + 0.5), grad));
}

Results logSigmoid(const Tensor& self) {
  const DType type = floatTypeOf(self);
  const Expr x = readMath(self, type);
  const Expr decay = exp(-abs(x));
  return {tensorOf((min(x, 0) - log1p(decay)).to(type)), tensorOf(decay.to(type))};
}

Tensor logSigmoidBackward(const Tensor& grad, const Tensor& self) {
  const DType type = floatTypeOf(self);
  require(grad.sizes() == self.sizes());
  const Expr x = readMath(self, type);
  // As the forward pass saved it.
  const Expr decay = Rounding{type}(exp(-abs(x)));
  const Expr share = decay / (1 + decay);
  return tensorLike(grad, (readMath(grad, type) * where(x < 0, 1 - share, share)).to(type));
}

}  // namespace

void addActivations(OperatorTable& table) {
  lowerUnary(table, {"relu"}, Numbers, [](Expr x) { return max(x, 0); });
  table.lower("threshold", threshold);
  table.lower("threshold_backward", thresholdBackward);
  table.lower("leaky_relu", leakyRelu);
  table.lower("leaky_relu_backward", leakyReluBackward);
  lowerBinary(table, {"_prelu_kernel"}, Floats,
              [](Expr x, Expr slope) { return where(x > 0, x, x * slope); });
  table.lower("gelu", gelu);
  table.lower("gelu_backward", geluBackward);
  lowerUnary(table, {"sigmoid"}, AsFloats, sigmoid);
  table.lower("sigmoid_backward", sigmoidBackward);
  lowerBinary(table, {"tanh_backward"}, Floats,
              [](Expr grad, Expr y) { return grad * (1 - y * y); });
  table.lower("log_sigmoid_forward", logSigmoid);
  table.lower("log_sigmoid_backward", logSigmoidBackward);
  lowerUnary(table, {"silu"}, Floats, [](Expr x) { return x / (1 + exp(-x)); });
  lowerBinary(table, {"silu_backward"}, Floats, siluBackward);
  lowerUnary(table, {"mish"}, Floats, [](Expr x) { return x * tanh(log1p(exp(x))); });
  lowerBinary(table, {"mish_backward"}, Floats, mishBackward);
  table.lower("elu", elu);
  table.lower("elu_backward", eluBackward);
  table.lower("softplus", softplus);
  table.lower("softplus_backward", softplusBackward);
  table.lower("hardtanh", hardtanh);
  table.lower("hardtanh_backward", hardtanhBackward);
  lowerUnary(table, {"hardsigmoid"}, Floats, [](Expr x) { return min(max(x + 3, 0), 6) / 6; });
  lowerBinary(table, {"hardsigmoid_backward"}, Floats,
              [](Expr grad, Expr x) { return where((x > -3) & (x < 3), grad * (1.0 / 6), 0); });
  lowerUnary(table, {"hardswish"}, Floats, [](Expr x) { return x * min(max(x + 3, 0), 6) / 6; });
  lowerBinary(table, {"hardswish_backward"}, Floats, hardswishBackward);
}

}  // namespace weft::aten
