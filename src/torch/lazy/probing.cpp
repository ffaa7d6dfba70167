
#include <ranges>
#include <set>

#include "torch/device/device.h"
#include "torch/lazy/rules.h"
#include "torch/lazy/segment.h"

namespace weft::aten {
namespace {

/// Besides those with the pointwise tag. Each name covers its overloads and its in-place form.
const std::set<std::string_view> kSizeCopiers{
    // Reductions, scans and normalisations
    "_log_softmax", "_log_softmax_backward_data", "_softmax", "_softmax_backward_data", "all",
    "amax", "amin", "aminmax", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum",
    "linalg_vector_norm", "logsumexp", "max", "mean", "min", "nansum", "native_layer_norm",
    "native_layer_norm_backward", "norm", "prod", "sort", "std", "std_mean", "sum", "topk", "var",
    "var_mean",
    // Products
    "addmm", "addmv", "baddbmm", "bmm", "dot", "mm", "mv",
    // Indexing
    "cat", "embedding", "embedding_dense_backward", "flip", "gather", "index", "index_add",
    "index_copy", "index_fill", "index_select", "scatter", "scatter_add", "scatter_reduce", "stack",
    // New tensors and copies
    "_to_copy", "clone", "copy", "empty", "empty_like", "fill", "full", "full_like",
    "native_dropout", "new_empty", "new_full", "new_ones", "new_zeros", "ones", "ones_like", "rand",
    "rand_like", "randn", "randn_like", "zero", "zeros", "zeros_like",
    // Pointwise, without the tag
    "_prelu_kernel", "elu", "elu_backward", "floor_divide", "gelu", "gelu_backward",
    "hardsigmoid_backward", "hardswish", "hardswish_backward", "hardtanh", "hardtanh_backward",
    "leaky_relu", "leaky_relu_backward", "masked_fill", "mish", "mish_backward",
    "native_dropout_backward", "rsub", "silu_backward", "softplus", "softplus_backward",
    "threshold", "threshold_backward", "where",
    // Losses
    "binary_cross_entropy", "binary_cross_entropy_backward", "binary_cross_entropy_with_logits",
    "huber_loss", "huber_loss_backward", "mse_loss", "mse_loss_backward", "nll_loss_backward",
    "nll_loss_forward", "smooth_l1_loss", "smooth_l1_loss_backward",
    // See sparse/entries.h
    "checked", "find", "lines_along", "times"};

/// Gives each size that is not known a number that stands for nothing else in a call.
class Samples {
 public:
  explicit Samples(const SymbolicCall& call)
      : taken_(call.constants().begin(), call.constants().end()) {
    for (const TensorShape& operand : call.operands()) {
      for (const Size& size : operand.shape.sizes) taken_.insert(size.known().value_or(0));
    }
  }

  int64_t numberFor(const Size& size) {
    if (const std::optional<int64_t> known = size.known()) return *known;
    const auto seen = std::ranges::find(given_, size, &Sample::size);
    if (seen != given_.end()) return seen->number;
    while (taken_.contains(next_)) ++next_;
    given_.push_back({size, next_});
    return next_++;
  }

  Size sizeFor(int64_t number) const {
    const auto seen = std::ranges::find(given_, number, &Sample::number);
    return seen == given_.end() ? number : seen->size;
  }

  /// A tensor with no value, whose dimensions lie in the same order.
  Tensor standIn(const TensorShape& like) {
    Layout layout{{}, Ints(like.shape.sizes.size())};
    for (const Size& size : like.shape.sizes) layout.sizes.push_back(numberFor(size));
    const Ints order = like.shape.memoryOrder();
    int64_t step = 1;
    for (const int64_t dim : order | std::views::reverse) {
      if (like.shape.strides[dim] != 0)
        layout.strides[dim] = std::exchange(step, step * std::max<int64_t>(layout.sizes[dim], 1));
    }
    return makeTensor(layout.sizes, layout.strides, like.type);
  }

 private:
  static constexpr int64_t kFirst = 1009;

  struct Sample {
    Size size;
    int64_t number;
  };

  std::set<int64_t> taken_;
  std::vector<Sample> given_;
  int64_t next_ = kFirst;
};

/// A result's sizes, the order of its dimensions and its type.
struct Finding {
  std::vector<Size> sizes;
  Ints order;
  at::ScalarType type;
};

/// Declines if the operator fails, as it does where two sizes might broadcast.
std::vector<std::optional<Finding>> probe(const SymbolicCall& call) {
  Samples samples(call);
  const NestedDevice device;
  const Capture capture(tracer());
  std::vector<std::optional<Finding>> findings;
  try {
    std::vector<Tensor> operands;
    for (const TensorShape& operand : call.operands()) operands.push_back(samples.standIn(operand));
    Ints numbers;
    for (const Size& number : call.numbers()) numbers.push_back(samples.numberFor(number));
    for (const Tensor& result : call(operands, numbers)) {
      std::optional<Finding>& finding = findings.emplace_back();
      if (!result.defined()) continue;
      require(isPlainOnDevice(result));
      finding = {{}, shapeOf(result).memoryOrder(), result.scalar_type()};
      for (const int64_t size : result.sizes()) finding->sizes.push_back(samples.sizeFor(size));
    }
  } catch (const std::exception&) {
    throw Declined();
  }
  return findings;
}

/// Eager passes over an operand of the one size 0, whatever the rank of the others.
void addUpJoinedSizes(const SymbolicCall& call, int64_t dim, std::vector<Size>& sizes) {
  const size_t along = wrapDim(dim, std::ssize(sizes));
  sizes[along] = 0;
  for (const TensorShape& operand : call.operands()) {
    if (operand.shape.sizes.size() == sizes.size())
      sizes[along] = sizes[along] + operand.shape.sizes[along];
  }
}

}  // namespace

bool copiesSizes(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  std::string_view name = schema.name();
  name.remove_prefix(name.rfind(':') + 1);
  const bool is_in_place = name.ends_with('_') && !name.ends_with("__");
  if (is_in_place) name.remove_suffix(1);
  const auto is_tensor = [](const c10::Argument& result) {
    return result.type() == c10::TensorType::get();
  };
  const auto aliases = [](const c10::Argument& result) { return result.alias_info() != nullptr; };
  return (op.hasTag(at::Tag::pointwise) || kSizeCopiers.contains(name) ||
          shortName(op) == "arange") &&
         std::ranges::all_of(schema.returns(), is_tensor) && schema.is_mutable() == is_in_place &&
         std::ranges::any_of(schema.returns(), aliases) == is_in_place;
}

void recordByProbing(const c10::OperatorHandle& op, Arguments arguments, Results& results) {
  std::vector<Tensor> tensors;
  SymbolicCall call(op, arguments, tensors);
  std::vector<std::optional<Finding>> findings = probe(call);
  if (call.isInPlace()) {
    postpone(std::move(call), tensors, {});
    results = {tensors[0]};
    return;
  }
  for (std::optional<Finding>& finding : findings) {
    if (finding && op.operator_name().name == "aten::cat")
      addUpJoinedSizes(call, arguments[1].toInt(), finding->sizes);
    results.push_back(
        finding ? makeTensorOrLazy(Shape::dense(finding->sizes, finding->order), finding->type)
                : Tensor());
  }
  postpone(std::move(call), tensors, results);
}

}  // namespace weft::aten
