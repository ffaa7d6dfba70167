#include "torch/ops/formulas.h"

namespace weft::aten {
namespace {

using Wanted = std::array<bool, 3>;

template <bool TakesLog>
Tensor softmax(const Tensor& self, int64_t dim, bool half_to_float) {
  require(!half_to_float);
  const DType type = floatTypeOf(self);
  const DimMask row = dimBit(wrapDim(dim, self.dim()));
  const Expr x = readMath(self, type);
  const Expr shifted = x - reduce(Op::Max, x, row);
  const Expr grown = exp(shifted);
  const Expr total = sum(grown, row);
  return tensorOf((TakesLog ? shifted - log(total) : grown * (1 / total)).to(type));
}

template <bool TookLog>
Tensor softmaxBackward(const Tensor& grad, const Tensor& output, int64_t dim,
                       at::ScalarType input_type) {
  require(grad.sizes() == output.sizes() && input_type == grad.scalar_type());
  const DType type = floatTypeOf(grad);
  const DimMask row = dimBit(wrapDim(dim, grad.dim()));
  const Expr g = readMath(grad, type);
  const Expr y = readMath(output, type);
  return tensorOf((TookLog ? g - exp(y) * sum(g, row) : (g - sum(g * y, row)) * y).to(type));
}

/// What layer, batch and group norm share. They differ in which dimensions the statistics and the
/// parameters have.
class Norm {
 public:
  /// The input is seen as `sizes`. `parameters` are all that are given, to decide their type.
  Norm(const Tensor& input, Ints sizes, DimMask reduced, DimMask parameter_dims,
       std::initializer_list<Tensor> parameters)
      : type_(floatTypeOf(input)),
        sizes_(std::move(sizes)),
        reduced_(reduced),
        parameter_dims_(parameter_dims) {
    const auto* first = std::ranges::find_if(parameters, &Tensor::defined);
    parameter_type_ = first == parameters.end() ? type_ : typeOf(*first);
    require(parameter_type_ == type_ || parameter_type_ == mathType(type_));
    x_ = operand(input);
  }

  Expr x() const { return x_; }
  Expr operand(const Tensor& tensor) const {
    require(tensor.numel() == product(sizes_));
    return readMath(tensor, type_).reshape(sizes_);
  }
  Expr statistic(const Tensor& tensor) const { return along(tensor, ~reduced_); }
  Expr parameter(const Tensor& tensor) const { return along(tensor, parameter_dims_); }

  std::pair<Expr, Expr> meanAndVariance() const {
    const Expr centre = mean(x_, reduced_);
    return {centre, mean(square(x_ - centre), reduced_)};
  }
  Expr inverseDeviation(Expr variance, double epsilon) const {
    return rsqrt(variance + number(epsilon, x_.type()));
  }

  Expr apply(Expr centre, Expr scale, const Tensor& weight, const Tensor& bias) const {
    const Expr y = weighted((x_ - centre) * scale, weight);
    return bias.defined() ? y + parameter(bias) : y;
  }

  Tensor output(Expr value, const Tensor& like, at::MemoryFormat format) const {
    return tensorOf(value.to(type_).reshape(like.sizes()), format);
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

  Results results(const Gradients& gradients, Wanted wanted, const Tensor& input,
                  at::MemoryFormat format, at::IntArrayRef parameter_sizes) const {
    return {wanted[0] ? output(gradients.input, input, format) : Tensor(),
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
  Expr weighted(Expr value, const Tensor& weight) const {
    return weight.defined() ? value * parameter(weight) : value;
  }

  DType type_;
  DType parameter_type_;
  Ints sizes_;
  DimMask reduced_;
  DimMask parameter_dims_;
  Expr x_;
};

Norm layerNormOf(const Tensor& input, const Ints& shape, const Tensor& weight, const Tensor& bias) {
  const int64_t leading = input.dim() - std::ssize(shape);
  const auto has_shape = [&](const Tensor& tensor) {
    return !tensor.defined() || tensor.sizes().equals(shape);
  };
  require(!shape.empty() && leading >= 0 && input.dim() < 64 &&
          input.sizes().slice(leading).equals(shape) && has_shape(weight) && has_shape(bias));
  const DimMask row = dimBit(input.dim()) - dimBit(leading);
  return {input, input.sizes().vec(), row, row, {weight, bias}};
}

Results layerNorm(const Tensor& input, const Ints& shape, const Tensor& weight, const Tensor& bias,
                  double epsilon) {
  const Norm norm = layerNormOf(input, shape, weight, bias);
  const auto [centre, variance] = norm.meanAndVariance();
  const Expr scale = norm.inverseDeviation(variance, epsilon);
  return {norm.output(norm.apply(centre, scale, weight, bias), input, at::MemoryFormat::Contiguous),
          norm.small(centre, centre.sizes()), norm.small(scale, centre.sizes())};
}

Results layerNormBackward(const Tensor& grad, const Tensor& input, const Ints& shape,
                          const Tensor& centre, const Tensor& scale, const Tensor& weight,
                          const Tensor& bias, Wanted wanted) {
  const Norm norm = layerNormOf(input, shape, weight, bias);
  return norm.results(
      norm.gradients(grad, norm.statistic(centre), norm.statistic(scale), weight, true), wanted,
      input, at::MemoryFormat::Contiguous, shape);
}

Norm batchNormOf(const Tensor& input, std::initializer_list<Tensor> parameters) {
  require(input.dim() >= 2 && input.dim() < 64);
  return {input, input.sizes().vec(), ~dimBit(1), dimBit(1), parameters};
}

at::MemoryFormat batchNormFormat(const Tensor& input) {
  return input.is_contiguous() ? at::MemoryFormat::Contiguous : input.suggest_memory_format();
}

Results batchNorm(const Tensor& input, const Tensor& weight, const Tensor& bias,
                  const Tensor& running_mean, const Tensor& running_variance, bool training,
                  double momentum, double epsilon) {
  const Norm norm = batchNormOf(input, {weight, bias, running_mean, running_variance});
  const auto [centre, variance] =
      training ? norm.meanAndVariance()
               : std::pair(norm.statistic(running_mean), norm.statistic(running_variance));
  const Expr scale = norm.inverseDeviation(variance, epsilon);
  const Tensor output =
      norm.output(norm.apply(centre, scale, weight, bias), input, batchNormFormat(input));
  if (!training) return {output, norm.nothing(), norm.nothing()};

  require(running_mean.defined() == running_variance.defined());
  if (running_mean.defined()) {
    const Expr count = reducedCount(norm.x(), ~dimBit(1));
    const Expr rate = number(momentum, count.type());
    const auto blend = [&](const Tensor& running, Expr latest) {
      return (rate * latest + (1 - rate) * norm.statistic(running)).reshape(running.sizes());
    };
    const Expr new_variance = blend(running_variance, variance * count / (count - 1));
    write(running_mean, blend(running_mean, centre));
    write(running_variance, new_variance);
  }
  return {output, norm.small(centre, {input.size(1)}), norm.small(scale, {input.size(1)})};
}

Results batchNormBackward(const Tensor& grad, const Tensor& input, const Tensor& weight,
                          const Tensor& running_mean, const Tensor& running_variance,
                          const Tensor& saved_mean, const Tensor& saved_scale, bool training,
                          double epsilon, Wanted wanted) {
  const Norm norm = batchNormOf(input, {weight, running_mean, running_variance, saved_mean});
  const Expr centre = norm.statistic(training ? saved_mean : running_mean);
  const Expr scale = training ? norm.statistic(saved_scale)
                              : norm.inverseDeviation(norm.statistic(running_variance), epsilon);
  return norm.results(norm.gradients(grad, centre, scale, weight, training), wanted, input,
                      batchNormFormat(input), {input.size(1)});
}

Norm groupNormOf(const Tensor& input, int64_t batch, int64_t channels, int64_t area, int64_t groups,
                 std::initializer_list<Tensor> parameters) {
  require(groups > 0 && channels % groups == 0);
  return {input,
          {batch, groups, channels / groups, area},
          dimBit(2) | dimBit(3),
          dimBit(1) | dimBit(2),
          parameters};
}

Results groupNorm(const Tensor& input, const Tensor& weight, const Tensor& bias, int64_t batch,
                  int64_t channels, int64_t area, int64_t groups, double epsilon) {
  const Norm norm = groupNormOf(input, batch, channels, area, groups, {weight, bias});
  const auto [centre, variance] = norm.meanAndVariance();
  const Expr scale = norm.inverseDeviation(variance, epsilon);
  return {
      norm.output(norm.apply(centre, scale, weight, bias), input, input.suggest_memory_format()),
      norm.small(centre, {batch, groups}), norm.small(scale, {batch, groups})};
}

Results groupNormBackward(const Tensor& grad, const Tensor& input, const Tensor& centre,
                          const Tensor& scale, const Tensor& weight, int64_t batch,
                          int64_t channels, int64_t area, int64_t groups, Wanted wanted) {
  const Norm norm = groupNormOf(input, batch, channels, area, groups, {weight, centre});
  return norm.results(
      norm.gradients(grad, norm.statistic(centre), norm.statistic(scale), weight, true), wanted,
      input, input.suggest_memory_format(), {channels});
}

}  // namespace

void addNormalization(OperatorTable& table) {
  table.lower("_softmax", softmax<false>);
  table.lower("_log_softmax", softmax<true>);
  table.lower("_softmax_backward_data", softmaxBackward<false>);
  table.lower("_log_softmax_backward_data", softmaxBackward<true>);
  table.lower("native_layer_norm", layerNorm);
  table.lower("native_layer_norm_backward", layerNormBackward);
  table.lower({"native_batch_norm", "_native_batch_norm_legit"}, batchNorm);
  table.lower("_native_batch_norm_legit.no_stats",
              [](const Tensor& input, const Tensor& weight, const Tensor& bias, bool training,
                 double momentum, double epsilon) {
                return batchNorm(input, weight, bias, {}, {}, training, momentum, epsilon);
              });
  table.lower("native_batch_norm_backward", batchNormBackward);
  table.lower("native_group_norm", groupNorm);
  table.lower("native_group_norm_backward", groupNormBackward);
}

}  // namespace weft::aten
