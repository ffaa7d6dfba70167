#include "torch/ops/norm.h"

namespace weft::aten {
namespace {

Norm layerNormOf(const Tensor& input, const Ints& shape, const Tensor& weight, const Tensor& bias) {
  const int64_t leading = input.dim() - std::ssize(shape);
  const auto has_shape = [&](const Tensor& tensor) {
    return !tensor.defined() || tensor.sizes().equals(shape);
  };
  require(!shape.empty() && leading >= 0 && input.dim() < 64 &&
          input.sizes().slice(leading).equals(shape) && has_shape(weight) && has_shape(bias));
  // With rows of one element, what should be zero is eager's own rounding error.
  require(product(shape) > 1);
  const DimMask row = dimBit(input.dim()) - dimBit(leading);
  return {input, at::MemoryFormat::Contiguous, input.sizes().vec(), row, row, {weight, bias}};
}

Results layerNorm(const Tensor& input, const Ints& shape, const Tensor& weight, const Tensor& bias,
                  double epsilon) {
  return layerNormOf(input, shape, weight, bias).forward(weight, bias, epsilon);
}

Results layerNormBackward(const Tensor& grad, const Tensor& input, const Ints& shape,
                          const Tensor& centre, const Tensor& scale, const Tensor& weight,
                          const Tensor& bias, Wanted wanted) {
  // Eager adds the parameters' gradients up in 16 bits, a row at a time, on each of its threads.
  require(!leavesRoundingToLibrary(typeOf(input)) || (!wanted[1] && !wanted[2]));
  const Norm norm = layerNormOf(input, shape, weight, bias);
  return norm.results(
      norm.gradients(grad, norm.statistic(centre), norm.statistic(scale), weight, true), wanted,
      shape);
}

Results layerNormBackwardShapes(const Tensor& grad, const Tensor& input, const Ints& shape,
                                const Tensor& /*centre*/, const Tensor& /*scale*/,
                                const Tensor& weight, const Tensor& bias, Wanted wanted) {
  const auto fits = [&](const Tensor& parameter, bool is_wanted) {
    return parameter.defined() ? parameter.sizes().equals(shape) : !is_wanted;
  };
  require(input.numel() > 0 && grad.sizes() == input.sizes() && fits(weight, wanted[1]) &&
          fits(bias, wanted[2]));
  return {wanted[0] ? resultOf(input.sizes(), input) : Tensor(),
          wanted[1] ? resultOf(shape, weight) : Tensor(),
          wanted[2] ? resultOf(shape, bias) : Tensor()};
}

}  // namespace

void addLayerNorm(OperatorTable& table) {
  table.lower("native_layer_norm", layerNorm);
  table.lower("native_layer_norm_backward", layerNormBackward);
  table.shapeRule("native_layer_norm_backward", layerNormBackwardShapes);
}

}  // namespace weft::aten
