#include <ATen/OpMathType.h>
#include <ATen/TensorOperators.h>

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

/// The steps of `SyncBatchNorm`, between which ranks exchange statistics. PyTorch has no kernels of
/// the CPU's for them, to leave a case or the wording of an error to, so they are compositions.
class Channels {
 public:
  explicit Channels(const Tensor& input) : input_(input) {
    TORCH_CHECK_VALUE(input.dim() >= 2 && input.is_floating_point(),
                      "batch norm takes floats of at least 2 dimensions, but got ",
                      input.scalar_type(), " of sizes ", input.sizes());
  }

  Tensor widened(const Tensor& tensor) const {
    return tensor.to(at::toOpMathType(input_.scalar_type()));
  }
  void checkLength(const Tensor& tensor, const char* name) const {
    TORCH_CHECK(tensor.numel() == input_.size(1), name, " should contain ", input_.size(1),
                " elements not ", tensor.numel());
  }
  /// One number for each channel, shaped to broadcast against the input.
  Tensor spread(const Tensor& tensor, const char* name) const {
    Ints sizes(input_.dim(), 1);
    sizes[1] = input_.size(1);
    checkLength(tensor, name);
    return widened(tensor).reshape(sizes);
  }
  Tensor centred(const Tensor& centre) const { return widened(input_) - spread(centre, "mean"); }
  Tensor slope(const Tensor& scale, const Tensor& weight) const {
    const Tensor plain = spread(scale, "invstd");
    return weight.defined() ? plain * spread(weight, "weight") : plain;
  }
  Tensor sum(const Tensor& tensor) const {
    Ints others{0};
    for (int64_t d = 2; d < input_.dim(); ++d) others.push_back(d);
    return tensor.sum(others);
  }

 private:
  const Tensor& input_;
};

Results ownStatistics(const Tensor& input, double epsilon) {
  const Channels channels(input);
  const int64_t count = input.numel() / std::max<int64_t>(input.size(1), 1);
  const Tensor centre = channels.sum(channels.widened(input)) / count;
  return {centre, (channels.sum(channels.centred(centre).square()) / count + epsilon).rsqrt()};
}

/// `centres` and `scales` have a row for each rank. One whose count is zero may hold anything.
Results joinedStatistics(const Tensor& input, const Tensor& centres, const Tensor& scales,
                         const Tensor& running_mean, const Tensor& running_variance,
                         double momentum, double epsilon, const Tensor& counts) {
  const Channels channels(input);
  TORCH_CHECK_VALUE(centres.dim() == 2 && centres.size(1) == input.size(1) &&
                        scales.sizes() == centres.sizes() && counts.numel() == centres.size(0),
                    "expected statistics of ", input.size(1), " channels for each of ",
                    counts.numel(), " counts, but got ", centres.sizes(), " and ", scales.sizes());
  TORCH_CHECK(isOnDevice(counts), "expected counts on ", input.device(), ", not ", counts.device());
  if (running_mean.defined()) channels.checkLength(running_mean, "running_mean");
  if (running_variance.defined()) channels.checkLength(running_variance, "running_var");
  const Tensor shares = channels.widened(counts).reshape({-1, 1});
  Tensor total = shares.sum();
  if (input.numel() <= input.size(1)) {
    total = recordAs("aten::batch_norm_gather_stats_with_counts", [&] {
      check(equal(read(total), 1), "Expected more than 1 value per channel when training");
      return tensorOf(read(total));
    });
  }
  const auto weighted_sum = [&](const Tensor& rows) {
    return (rows * shares).masked_fill(shares == 0, 0).sum(0);
  };
  const Tensor centre = weighted_sum(channels.widened(centres)) / total;
  const Tensor variances = (channels.widened(scales).square().reciprocal() - epsilon).clamp_min(0);
  const Tensor squares = weighted_sum(variances + (channels.widened(centres) - centre).square());
  const auto blend = [&](const Tensor& running, const Tensor& latest) {
    if (!running.defined()) return;
    const Tensor old = channels.widened(running);
    running.copy_(old.where(total == 0, old * (1 - momentum) + latest * momentum));
  };
  blend(running_mean, centre);
  blend(running_variance, squares / (total - 1));
  return {centre, (squares / total + epsilon).rsqrt()};
}

Results joinedEqualStatistics(const Tensor& input, const Tensor& centres, const Tensor& scales,
                              const Tensor& running_mean, const Tensor& running_variance,
                              double momentum, double epsilon, int64_t count) {
  return joinedStatistics(input, centres, scales, running_mean, running_variance, momentum, epsilon,
                          centres.new_full({centres.size(0)}, count, at::kLong));
}

Tensor normalizedBy(const Tensor& input, const Tensor& weight, const Tensor& bias,
                    const Tensor& centre, const Tensor& scale) {
  const Channels channels(input);
  const Tensor y = channels.centred(centre) * channels.slope(scale, weight);
  return (bias.defined() ? y + channels.spread(bias, "bias") : y).to(input.scalar_type());
}

Results ownGradientSums(const Tensor& grad, const Tensor& input, const Tensor& centre,
                        const Tensor& scale, const Tensor& weight, bool for_input, bool for_weight,
                        bool for_bias) {
  const Channels channels(input);
  const Tensor plain = channels.sum(channels.widened(grad));
  const Tensor centred = channels.sum(channels.widened(grad) * channels.centred(centre));
  const at::ScalarType type = (weight.defined() ? weight : plain).scalar_type();
  return {for_input ? plain : Tensor(), for_input ? centred : Tensor(),
          for_weight ? (centred * scale).to(type) : Tensor(),
          for_bias ? plain.to(type, /*non_blocking=*/false, /*copy=*/true) : Tensor()};
}

Tensor gradientFromSums(const Tensor& grad, const Tensor& input, const Tensor& centre,
                        const Tensor& scale, const Tensor& weight, const Tensor& plain,
                        const Tensor& centred, const Tensor& counts) {
  const Channels channels(input);
  const Tensor total = channels.widened(counts.sum());
  const Tensor pull =
      channels.spread(centred, "sum_dy_xmu") * channels.spread(scale, "invstd").square() / total;
  const Tensor inner = channels.widened(grad) - channels.spread(plain, "sum_dy") / total -
                       channels.centred(centre) * pull;
  return (inner * channels.slope(scale, weight)).to(input.scalar_type());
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

  table.compose("batch_norm_stats", ownStatistics);
  table.compose("batch_norm_gather_stats_with_counts", joinedStatistics);
  table.compose("batch_norm_gather_stats", joinedEqualStatistics);
  table.compose("batch_norm_elemt", normalizedBy);
  table.compose("batch_norm_backward_reduce", ownGradientSums);
  table.compose("batch_norm_backward_elemt", gradientFromSums);
}

}  // namespace weft::aten
