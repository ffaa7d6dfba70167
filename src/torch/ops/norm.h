#pragma once

#include "torch/ops/formulas.h"

namespace weft::aten {

/// The gradients of the input, the weight and the bias.
using Wanted = std::array<bool, 3>;

/// A mean that is exact for a constant, as eager's is in layer and group norm of contiguous floats.
/// Where there is no variance, an error in the last place would be multiplied by hundreds.
inline Expr centreOf(Expr x, DimMask dims) {
  if (!capabilities().compiles_whole_graphs) return mean(x.to(DType::F64), dims).to(x.type());
  // Many accelerators have no doubles.
  const Expr rough = mean(x, dims);
  return rough + mean(x - rough, dims);
}

/// What layer, batch and group norm share. They differ in which dimensions the statistics and the
/// parameters have.
class Norm {
 public:
  /// The input is seen as `sizes`, and results like it get `format`. `parameters` are all that are
  /// given, to decide their type.
  Norm(const Tensor& input, at::MemoryFormat format, Ints sizes, DimMask reduced,
       DimMask parameter_dims, std::initializer_list<Tensor> parameters)
      : input_sizes_(input.sizes()),
        format_(format),
        type_(floatTypeOf(input)),
        sizes_(std::move(sizes)),
        reduced_(reduced),
        parameter_dims_(parameter_dims) {
    const auto* first = std::ranges::find_if(parameters, &Tensor::defined);
    parameter_type_ = first == parameters.end() ? type_ : typeOf(*first);
    require(parameter_type_ == type_ || parameter_type_ == mathType(type_));
    x_ = operand(input);
  }

  Expr x() const { return x_; }
  /// The type of the parameters and of saved statistics.
  DType parameterType() const { return parameter_type_; }
  Expr operand(const Tensor& tensor) const {
    require(tensor.numel() == product(sizes_));
    return readMath(tensor, type_).reshape(sizes_);
  }
  Expr statistic(const Tensor& tensor) const { return along(tensor, ~reduced_); }
  Expr parameter(const Tensor& tensor) const { return along(tensor, parameter_dims_); }

  Expr inverseDeviation(Expr variance, double epsilon) const {
    return rsqrt(variance + number(epsilon, x_.type()));
  }

  Expr weighted(Expr value, const Tensor& weight) const {
    return weight.defined() ? value * parameter(weight) : value;
  }
  Tensor normalized(Expr centre, Expr scale, const Tensor& weight, const Tensor& bias) const {
    const Expr y = weighted((x_ - centre) * scale, weight);
    return large(bias.defined() ? y + parameter(bias) : y);
  }
  /// The same, for statistics that are shaped like the parameters: one multiply-add for each
  /// element.
  Tensor folded(Expr centre, Expr scale, const Tensor& weight, const Tensor& bias) const {
    const Expr slope = weighted(scale, weight);
    const Expr shift = bias.defined() ? mulAdd(-centre, slope, parameter(bias)) : -centre * slope;
    return large(mulAdd(x_, slope, shift));
  }
  /// With the input's own statistics, which follow the output and have `statistic_sizes`.
  Results forward(const Tensor& weight, const Tensor& bias, double epsilon,
                  std::optional<Ints> statistic_sizes = {}) const {
    const Expr centre = centreOf(x_, reduced_);
    const Expr scale = inverseDeviation(mean(square(x_ - centre), reduced_), epsilon);
    if (!statistic_sizes) statistic_sizes = centre.sizes();
    return {normalized(centre, scale, weight, bias), small(centre, *statistic_sizes),
            small(scale, *statistic_sizes)};
  }

  Tensor large(Expr value) const {
    return tensorOf(value.to(type_).reshape(input_sizes_), format_);
  }
  Tensor small(Expr value, at::IntArrayRef sizes) const {
    return tensorOf(value.to(parameter_type_).reshape(sizes));
  }
  Tensor nothing() const { return makeTensor({0}, {1}, scalarType(parameter_type_)); }

  struct Gradients {
    Expr input;
    Expr weight;
    Expr bias;
  };

  /// `statistics_vary` says whether they were computed from this input.
  Gradients gradients(const Tensor& grad, Expr centre, Expr scale, const Tensor& weight,
                      bool statistics_vary) const {
    const Expr g = operand(grad);
    const Expr normal = (x_ - centre) * scale;
    const auto parameter_gradients = [&] {
      return std::pair(sum(g * normal, ~parameter_dims_), sum(g, ~parameter_dims_));
    };
    // Where the parameters are constant across each reduction, their gradients are its sums.
    if ((reduced_ & parameter_dims_) == 0) {
      const auto [dweight, dbias] = parameter_gradients();
      const Expr count = reducedCount(g, reduced_);
      const Expr inner = statistics_vary ? g - dbias / count - normal * (dweight / count) : g;
      return {inner * weighted(scale, weight), dweight, dbias};
    }
    const Expr h = weighted(g, weight);
    const Expr input = (h - mean(h, reduced_) - normal * mean(h * normal, reduced_)) * scale;
    const auto [dweight, dbias] = parameter_gradients();
    return {input, dweight, dbias};
  }

  Results results(const Gradients& gradients, Wanted wanted,
                  at::IntArrayRef parameter_sizes) const {
    return {wanted[0] ? large(gradients.input) : Tensor(),
            wanted[1] ? small(gradients.weight, parameter_sizes) : Tensor(),
            wanted[2] ? small(gradients.bias, parameter_sizes) : Tensor()};
  }

 private:
  Expr along(const Tensor& tensor, DimMask dims) const {
    Ints sizes = sizes_;
    for (size_t d = 0; d < sizes.size(); ++d) sizes[d] = (dims & dimBit(d)) != 0 ? sizes[d] : 1;
    require(tensor.defined() && tensor.numel() == product(sizes));
    require(typeOf(tensor) == parameter_type_ || typeOf(tensor) == x_.type());
    return read(tensor).to(x_.type()).reshape(sizes);
  }

  at::IntArrayRef input_sizes_;
  at::MemoryFormat format_;
  DType type_;
  DType parameter_type_;
  Ints sizes_;
  DimMask reduced_;
  DimMask parameter_dims_;
  Expr x_;
};

}  // namespace weft::aten
