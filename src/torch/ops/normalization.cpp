#include "ir/window.h"
#include "torch/ops/formulas.h"

namespace weft::aten {
namespace {

using Wanted = std::array<bool, 3>;

/// Along any dimension but the last, how eager rounds 16-bit floats depends on its vector width.
DimMask softmaxRow(const Tensor& self, int64_t dim) {
  const size_t d = wrapDim(dim, self.dim());
  require(!isNarrowFloat(typeOf(self)) || std::cmp_greater_equal(d + 1, self.dim()));
  return dimBit(d);
}

template <bool TakesLog>
Tensor softmax(const Tensor& self, int64_t dim, bool half_to_float) {
  require(!half_to_float);
  const DType type = floatTypeOf(self);
  const DimMask row = softmaxRow(self, dim);
  const Rounding step{type};
  const Expr x = readMath(self, type);
  const Expr shifted = x - reduce(Op::Max, x, row);
  const Expr grown = exp(shifted);
  const Expr total = sum(grown, row);
  return tensorOf((TakesLog ? shifted - step(log(step(total))) : grown * (1 / total)).to(type));
}

template <bool TookLog>
Tensor softmaxBackward(const Tensor& grad, const Tensor& output, int64_t dim,
                       at::ScalarType input_type) {
  require(grad.sizes() == output.sizes() && input_type == grad.scalar_type());
  const DType type = floatTypeOf(grad);
  const DimMask row = softmaxRow(grad, dim);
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
  /// The type of the parameters and of saved statistics.
  DType parameterType() const { return parameter_type_; }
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

  Expr weighted(Expr value, const Tensor& weight) const {
    return weight.defined() ? value * parameter(weight) : value;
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
  // With rows of one element, what should be zero is eager's own rounding error.
  require(product(shape) > 1);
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
  // Eager adds the parameters' gradients up in 16 bits, a row at a time, on each of its threads.
  require(!leavesRoundingToLibrary(typeOf(input)) || (!wanted[1] && !wanted[2]));
  const Norm norm = layerNormOf(input, shape, weight, bias);
  return norm.results(
      norm.gradients(grad, norm.statistic(centre), norm.statistic(scale), weight, true), wanted,
      input, at::MemoryFormat::Contiguous, shape);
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

/// Eager's kernels for any other layout round 16-bit floats after every step.
bool suitsBatchNorm(const Tensor& tensor) {
  return !tensor.defined() || tensor.is_contiguous() ||
         tensor.is_contiguous(at::MemoryFormat::ChannelsLast) ||
         tensor.is_contiguous(at::MemoryFormat::ChannelsLast3d);
}

Norm batchNormOf(const Tensor& input, std::initializer_list<Tensor> parameters) {
  require(input.dim() >= 2 && input.dim() < 64);
  require(!leavesRoundingToLibrary(typeOf(input)) ||
          (suitsBatchNorm(input) && std::ranges::all_of(parameters, suitsBatchNorm)));
  return {input, input.sizes().vec(), ~dimBit(1), dimBit(1), parameters};
}

at::MemoryFormat batchNormFormat(const Tensor& input) {
  return input.is_contiguous() ? at::MemoryFormat::Contiguous : input.suggest_memory_format();
}

Results batchNorm(const Tensor& input, const Tensor& weight, const Tensor& bias,
                  const Tensor& running_mean, const Tensor& running_variance, bool training,
                  double momentum, double epsilon) {
  const Norm norm = batchNormOf(input, {weight, bias, running_mean, running_variance});
  const auto output = [&](Expr centre, Expr scale) {
    return norm.output(norm.apply(centre, scale, weight, bias), input, batchNormFormat(input));
  };
  if (!training) {
    const Expr scale = norm.inverseDeviation(norm.statistic(running_variance), epsilon);
    return {output(norm.statistic(running_mean), scale), norm.nothing(), norm.nothing()};
  }

  // Eager normalises with the statistics as it saves them. In bfloat16 it also rounds each step.
  const Rounding saved{norm.parameterType()};
  const Rounding step{saved.type == DType::BF16 ? saved.type : norm.x().type()};
  const Expr count = reducedCount(norm.x(), ~dimBit(1));
  const Expr centre = mean(norm.x(), ~dimBit(1));
  const bool channels_are_inner = !input.is_contiguous() || input.stride(1) == 1;
  const Expr squares =
      step(sum(square(norm.x() - (channels_are_inner ? step(centre) : centre)), ~dimBit(1)));
  const Expr scale = norm.inverseDeviation(step(squares / step(count)), epsilon);
  const Tensor result = output(saved(centre), saved(scale));

  require(running_mean.defined() == running_variance.defined());
  if (running_mean.defined()) {
    const Expr rate = step(number(momentum, count.type()));
    const auto blend = [&](const Tensor& running, Expr share) {
      return (share + step(step(1 - rate) * norm.statistic(running))).reshape(running.sizes());
    };
    const Expr new_variance = blend(running_variance, rate * step(squares / step(count - 1)));
    write(running_mean, blend(running_mean, step(rate * step(centre))));
    write(running_variance, new_variance);
  }
  return {result, norm.small(centre, {input.size(1)}), norm.small(scale, {input.size(1)})};
}

Results batchNormBackward(const Tensor& grad, const Tensor& input, const Tensor& weight,
                          const Tensor& running_mean, const Tensor& running_variance,
                          const Tensor& saved_mean, const Tensor& saved_scale, bool training,
                          double epsilon, Wanted wanted) {
  const Norm norm = batchNormOf(input, {weight, running_mean, running_variance, saved_mean});
  require(!leavesRoundingToLibrary(typeOf(input)) ||
          (suitsBatchNorm(grad) && grad.suggest_memory_format() == input.suggest_memory_format()));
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

/// A group norm that sums each channel first. With the channels last, a group's few would not fill
/// the vectors.
class GroupedChannels {
 public:
  GroupedChannels(const Tensor& input, int64_t groups, std::initializer_list<Tensor> parameters)
      : norm(input, {input.size(0), input.size(1), input.numel() / input.size(0) / input.size(1)},
             kArea, dimBit(1), parameters),
        sizes_{input.size(0), groups, input.size(1) / groups} {}

  static bool suits(const Tensor& input, int64_t batch, int64_t channels, int64_t groups) {
    return input.dim() > 2 && input.size(0) == batch && input.size(1) == channels && groups > 0 &&
           channels % groups == 0 && seemsChannelsLast(read(input));
  }

  /// From each channel's sum.
  Expr groupMean(Expr sums) const {
    return mean(sums.reshape(sizes_), kArea) / reducedCount(norm.x(), kArea);
  }
  Expr forChannels(Expr of_groups) const {
    return inMemory(of_groups.expand(sizes_).reshape(Ints{sizes_[0], sizes_[1] * sizes_[2], 1}));
  }
  Expr statistic(const Tensor& tensor) const {
    require(tensor.defined() && tensor.numel() == sizes_[0] * sizes_[1]);
    return forChannels(read(tensor).to(norm.x().type()).reshape(Ints{sizes_[0], sizes_[1], 1}));
  }

  static constexpr DimMask kArea = dimBit(2);
  Norm norm;

 private:
  Ints sizes_;
};

Results groupNormByChannel(const Tensor& input, const Tensor& weight, const Tensor& bias,
                           int64_t groups, double epsilon) {
  const GroupedChannels grouped(input, groups, {weight, bias});
  const Norm& norm = grouped.norm;
  const Expr centre = grouped.groupMean(sum(norm.x(), GroupedChannels::kArea));
  const Expr centres = grouped.forChannels(centre);
  const Expr variance = grouped.groupMean(sum(square(norm.x() - centres), GroupedChannels::kArea));
  const Expr scale = norm.inverseDeviation(variance, epsilon);
  return {norm.output(norm.apply(centres, grouped.forChannels(scale), weight, bias), input,
                      input.suggest_memory_format()),
          norm.small(centre, {input.size(0), groups}), norm.small(scale, {input.size(0), groups})};
}

Results groupNormBackwardByChannel(const Tensor& grad, const Tensor& input, const Tensor& centre,
                                   const Tensor& scale, const Tensor& weight, int64_t groups,
                                   Wanted wanted) {
  const GroupedChannels grouped(input, groups, {weight, centre});
  const Norm& norm = grouped.norm;
  const Expr g = norm.operand(grad);
  const Expr scales = grouped.statistic(scale);
  const Expr normal = (norm.x() - grouped.statistic(centre)) * scales;
  const Expr sums = sum(g, GroupedChannels::kArea);
  const Expr dots = sum(g * normal, GroupedChannels::kArea);
  const auto shared = [&](Expr each) {
    return grouped.forChannels(grouped.groupMean(norm.weighted(each, weight)));
  };
  const Expr result = (norm.weighted(g, weight) - shared(sums) - (normal * shared(dots))) * scales;
  return norm.results({result, sum(dots, dimBit(0)), sum(sums, dimBit(0))}, wanted, input,
                      input.suggest_memory_format(), {input.size(1)});
}

Results groupNorm(const Tensor& input, const Tensor& weight, const Tensor& bias, int64_t batch,
                  int64_t channels, int64_t area, int64_t groups, double epsilon) {
  require(input.is_contiguous(input.suggest_memory_format()));
  if (GroupedChannels::suits(input, batch, channels, groups)) {
    return groupNormByChannel(input, weight, bias, groups, epsilon);
  }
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
  if (GroupedChannels::suits(input, batch, channels, groups)) {
    return groupNormBackwardByChannel(grad, input, centre, scale, weight, groups, wanted);
  }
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
  table.shapeRule("native_layer_norm_backward", layerNormBackwardShapes);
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
