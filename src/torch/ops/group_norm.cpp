#include "ir/window.h"
#include "torch/ops/norm.h"

namespace weft::aten {
namespace {

Norm groupNormOf(const Tensor& input, int64_t batch, int64_t channels, int64_t area, int64_t groups,
                 std::initializer_list<Tensor> parameters) {
  require(groups > 0 && channels % groups == 0);
  const Ints sizes{batch, groups, channels / groups, area};
  return {
      input,     input.suggest_memory_format(), sizes, dimBit(2) | dimBit(3), dimBit(1) | dimBit(2),
      parameters};
}

/// A group norm that sums each channel first. With the channels last, a group's few would not fill
/// the vectors.
class GroupedChannels {
 public:
  GroupedChannels(const Tensor& input, int64_t groups, std::initializer_list<Tensor> parameters)
      : norm(input, input.suggest_memory_format(),
             {input.size(0), input.size(1), input.numel() / input.size(0) / input.size(1)}, kArea,
             dimBit(1), parameters),
        sizes_{input.size(0), groups, input.size(1) / groups} {}

  static bool suits(const Tensor& input, int64_t batch, int64_t channels, int64_t groups) {
    return input.dim() > 2 && input.size(0) == batch && input.size(1) == channels && groups > 0 &&
           channels % groups == 0 && seemsChannelsLast(read(input));
  }

  Expr centre() const { return centreOf(centreOf(norm.x(), kArea).reshape(sizes_), kArea); }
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
  const Expr centre = grouped.centre();
  const Expr centres = grouped.forChannels(centre);
  const Expr variance = grouped.groupMean(sum(square(norm.x() - centres), GroupedChannels::kArea));
  const Expr scale = norm.inverseDeviation(variance, epsilon);
  return {norm.normalized(centres, grouped.forChannels(scale), weight, bias),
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
  return norm.results({result, sum(dots, dimBit(0)), sum(sums, dimBit(0))}, wanted,
                      {input.size(1)});
}

Results groupNorm(const Tensor& input, const Tensor& weight, const Tensor& bias, int64_t batch,
                  int64_t channels, int64_t area, int64_t groups, double epsilon) {
  require(input.is_contiguous(input.suggest_memory_format()));
  if (GroupedChannels::suits(input, batch, channels, groups)) {
    return groupNormByChannel(input, weight, bias, groups, epsilon);
  }
  const Norm norm = groupNormOf(input, batch, channels, area, groups, {weight, bias});
  return norm.forward(weight, bias, epsilon, Ints{batch, groups});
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
      {channels});
}

}  // namespace

void addGroupNorm(OperatorTable& table) {
  table.lower("native_group_norm", groupNorm);
  table.lower("native_group_norm_backward", groupNormBackward);
}

}  // namespace weft::aten
