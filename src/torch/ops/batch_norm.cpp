#include "torch/ops/norm.h"

namespace weft::aten {
namespace {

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
  const at::MemoryFormat format =
      input.is_contiguous() ? at::MemoryFormat::Contiguous : input.suggest_memory_format();
  return {input, format, input.sizes().vec(), ~dimBit(1), dimBit(1), parameters};
}

Results batchNorm(const Tensor& input, const Tensor& weight, const Tensor& bias,
                  const Tensor& running_mean, const Tensor& running_variance, bool training,
                  double momentum, double epsilon) {
  const Norm norm = batchNormOf(input, {weight, bias, running_mean, running_variance});
  if (!training) {
    const Expr scale = norm.inverseDeviation(norm.statistic(running_variance), epsilon);
    const auto formula = suitsBatchNorm(input) ? &Norm::folded : &Norm::normalized;
    return {(norm.*formula)(norm.statistic(running_mean), scale, weight, bias), norm.nothing(),
            norm.nothing()};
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
  const Tensor result = norm.normalized(saved(centre), saved(scale), weight, bias);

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
  return norm.results(norm.gradients(grad, centre, scale, weight, training), wanted,
                      {input.size(1)});
}

}  // namespace

void addBatchNorm(OperatorTable& table) {
  table.lower({"native_batch_norm", "_native_batch_norm_legit"}, batchNorm);
  table.lower("_native_batch_norm_legit.no_stats",
              [](const Tensor& input, const Tensor& weight, const Tensor& bias, bool training,
                 double momentum, double epsilon) {
                return batchNorm(input, weight, bias, {}, {}, training, momentum, epsilon);
              });
  table.lower("native_batch_norm_backward", batchNormBackward);
}

}  // namespace weft::aten
