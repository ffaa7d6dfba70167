#include <ATen/core/Reduction.h>

#include "torch/ops/formulas.h"

namespace weft::aten {
namespace {

constexpr DimMask kAllDims = ~DimMask{0};

void requireReduction(int64_t reduction) {
  require(reduction >= 0 && reduction < at::Reduction::END);
}

/// The targets of a negative log likelihood, shaped like its input but for one class.
class Targets {
 public:
  Targets(const Tensor& input, const Tensor& target, const Tensor& weight, int64_t ignore_index,
          bool spatial)
      : type_(floatTypeOf(input)),
        class_dim_(input.dim() == 1 ? 0 : 1),
        sizes_(input.sizes().vec()) {
    require(spatial ? input.dim() == 4 : input.dim() == 1 || input.dim() == 2);
    const int64_t classes = std::exchange(sizes_[class_dim_], 1);
    Ints expected = sizes_;
    expected.erase(expected.begin() + class_dim_);
    require(classes > 0 && target.scalar_type() == at::kLong && target.sizes().equals(expected));
    labels_ = read(target).reshape(sizes_);
    counts_ = notEqual(labels_, number(ignore_index, DType::I64));
    if (weight.defined()) {
      require(weight.dim() == 1 && weight.numel() == classes && typeOf(weight) == type_);
      const auto [weights, layout] = readStorage(weight);
      const Layout first{sizes_, Ints(sizes_.size()), layout.offset};
      weights_ = gather(weights, first, std::array{Index{labels_, {classes, layout.strides[0]}}})
                     .to(mathType(type_));
    } else {
      weights_ = constant(labels_.graph(), mathType(type_), 1);
    }
    out_of_range_ = counts_ & ((labels_ < 0) | (labels_ >= number(classes, DType::I64)));
  }

  DType type() const { return type_; }
  const Ints& sizes() const { return sizes_; }
  /// `value` times each target's weight, and zero for ignored targets whatever `value` is.
  Expr weighted(Expr value) const { return where(counts_, value * weights_, 0); }
  Expr totalWeight() const { return sum(where(counts_, weights_, 0), kAllDims); }

  Expr pick(const Tensor& input) const {
    auto [source, layout] = readStorage(input);
    const IndexedAxis axis{std::exchange(layout.sizes[class_dim_], 1), layout.strides[class_dim_]};
    return gather(source, layout, std::array{Index{labels_, axis}}).to(mathType(type_));
  }
  Expr isTarget(const Tensor& input) const {
    return equal(coordinate(labels_.graph(), input.sizes(), class_dim_), labels_);
  }

  void checkRange() const {
    check(out_of_range_, labels_, ErrorKind::Index, "Target ", " is out of bounds.");
  }

 private:
  DType type_;
  int64_t class_dim_;
  Ints sizes_;
  Expr labels_;
  Expr counts_;
  Expr weights_;
  Expr out_of_range_;
};

template <bool Spatial>
Results nllLoss(const Tensor& input, const Tensor& target, const Tensor& weight, int64_t reduction,
                int64_t ignore_index) {
  requireReduction(reduction);
  const Targets targets(input, target, weight, ignore_index, Spatial);
  // Eager adds 16-bit losses up in 16 bits.
  require(!leavesRoundingToLibrary(targets.type()) || reduction == at::Reduction::None);
  const Expr losses = targets.weighted(-targets.pick(input));
  targets.checkRange();
  const auto result = [&](Expr value, at::IntArrayRef sizes) {
    return tensorOf(value.to(targets.type()).reshape(sizes));
  };
  if (reduction == at::Reduction::None && input.dim() > 1)
    return {result(losses, target.sizes()), result(losses.constant(0), {})};
  const Expr total = sum(losses, kAllDims);
  const Expr total_weight = targets.totalWeight();
  return {result(reduction == at::Reduction::Mean ? total / total_weight : total, {}),
          result(total_weight, {})};
}

template <bool Spatial>
Tensor nllLossBackward(const Tensor& grad, const Tensor& input, const Tensor& target,
                       const Tensor& weight, int64_t reduction, int64_t ignore_index,
                       const Tensor& total_weight) {
  requireReduction(reduction);
  const Targets targets(input, target, weight, ignore_index, Spatial);
  const bool each = reduction == at::Reduction::None && input.dim() > 1;
  require((each ? grad.sizes() == target.sizes() : grad.numel() == 1) &&
          total_weight.numel() == 1 && input.numel() > 0);
  Expr g = readMath(grad, targets.type()).reshape(each ? targets.sizes() : Ints());
  if (reduction == at::Reduction::Mean)
    g = Rounding{targets.type()}(g / readMath(total_weight, targets.type()).reshape({}));
  targets.checkRange();
  return tensorOf(where(targets.isTarget(input), targets.weighted(-g), 0).to(targets.type()));
}

Tensor reduced(const Elementwise& e, Expr losses, int64_t reduction) {
  requireReduction(reduction);
  if (reduction == at::Reduction::None) return e.result(losses);
  const Expr rounded = losses.to(e.type()).to(losses.type());
  const Expr total =
      reduction == at::Reduction::Mean ? mean(rounded, kAllDims) : sum(rounded, kAllDims);
  return tensorOf(total.to(e.type()).reshape({}));
}

/// The gradient of a loss on `input - target`. `slope` takes that, and each element's share.
template <typename Slope>
Tensor distanceBackward(const Tensor& grad, const Tensor& input, const Tensor& target,
                        int64_t reduction, Slope slope) {
  const DType type = floatTypeOf(input);
  require(input.sizes() == target.sizes() && (grad.dim() == 0 || grad.sizes() == input.sizes()));
  const double share =
      reduction == at::Reduction::Mean ? 1.0 / static_cast<double>(input.numel()) : 1.0;
  const Expr distance = readMath(input, type) - readMath(target, type);
  return tensorOf((slope(distance, share) * readMath(grad, type)).to(type));
}

Tensor squaredError(const Tensor& input, const Tensor& target, int64_t reduction) {
  const Elementwise e(Accepts::Floats, {input, target});
  return reduced(e, square(Rounding{e.type()}(e[0] - e[1])), reduction);
}

Tensor squaredErrorBackward(const Tensor& grad, const Tensor& input, const Tensor& target,
                            int64_t reduction) {
  const Rounding step{typeOf(input)};
  return distanceBackward(grad, input, target, reduction, [&](Expr distance, double share) {
    return step(step(number(2 * share, distance.type())) * step(distance));
  });
}

/// Huber loss is smooth L1 loss times its width.
template <bool IsHuber>
Tensor smoothL1(const Tensor& input, const Tensor& target, int64_t reduction, double width) {
  require(width > 0 && input.dtype() == target.dtype() && input.sizes() == target.sizes());
  const Elementwise e(Accepts::Floats, {input, target});
  // In these, eager rounds each step.
  require(e.type() != (IsHuber ? DType::BF16 : DType::F16));
  const Expr size = abs(e[0] - e[1]);
  const Expr w = e.parameter(width);
  const Expr losses = where(size < w, 0.5 * size * size / w, size - 0.5 * w);
  return reduced(e, IsHuber ? losses * w : losses, reduction);
}

template <bool IsHuber>
Tensor smoothL1Backward(const Tensor& grad, const Tensor& input, const Tensor& target,
                        int64_t reduction, double width) {
  require(width > 0 && !(IsHuber && isNarrowFloat(typeOf(input))));
  return distanceBackward(grad, input, target, reduction, [&](Expr distance, double share) {
    const Expr w = number(width, distance.type());
    const Expr clamped = min(max(distance, -w), w);
    return (IsHuber ? clamped : clamped / w) * number(share, w.type());
  });
}

}  // namespace

void addLosses(OperatorTable& table) {
  table.lowerChecked({"nll_loss_forward"}, nllLoss<false>);
  table.lowerChecked({"nll_loss2d_forward"}, nllLoss<true>);
  table.lowerChecked({"nll_loss_backward"}, nllLossBackward<false>);
  table.lowerChecked({"nll_loss2d_backward"}, nllLossBackward<true>);
  table.lower("mse_loss", squaredError);
  table.lower("mse_loss_backward", squaredErrorBackward);
  table.lower("smooth_l1_loss", smoothL1<false>);
  table.lower("smooth_l1_loss_backward", smoothL1Backward<false>);
  table.lower("huber_loss", smoothL1<true>);
  table.lower("huber_loss_backward", smoothL1Backward<true>);
}

}  // namespace weft::aten
