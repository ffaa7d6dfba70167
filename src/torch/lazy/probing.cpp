// Shape rules by trial: an operator's own lowering is run on tensors that have no values.

#include <ranges>
#include <set>

#include "torch/device/device.h"
#include "torch/lazy/rules.h"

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

/// Eager passes over an operand of the one size 0, whatever the rank of the others.
void addUpJoinedSizes(const SymbolicCall& call, std::vector<Size>& sizes) {
  const size_t along = wrapDim(call.constants().back(), std::ssize(sizes));
  sizes[along] = 0;
  for (const TensorShape& operand : call.operands()) {
    if (operand.shape.sizes.size() == sizes.size())
      sizes[along] = sizes[along] + operand.shape.sizes[along];
  }
}

/// Declines if the operator fails, as it does where two sizes might broadcast.
std::vector<std::optional<TensorShape>> probe(const SymbolicCall& call) {
  Samples samples(call);
  const NestedDevice device;
  const Capture capture(tracer());
  std::vector<std::optional<TensorShape>> found;
  try {
    std::vector<Tensor> operands;
    for (const TensorShape& operand : call.operands()) operands.push_back(samples.standIn(operand));
    Ints numbers;
    for (const Size& number : call.numbers()) numbers.push_back(samples.numberFor(number));
    for (const Tensor& result : call(operands, numbers)) {
      found.emplace_back();
      if (!result.defined()) continue;
      require(isPlainOnDevice(result));
      std::vector<Size> sizes;
      for (const int64_t size : result.sizes()) sizes.push_back(samples.sizeFor(size));
      if (baseName(call.op()) == "cat") addUpJoinedSizes(call, sizes);
      found.back() = {Shape::dense(std::move(sizes), shapeOf(result).memoryOrder()),
                      result.scalar_type()};
    }
  } catch (const std::exception&) {
    throw Declined();
  }
  return found;
}

}  // namespace

bool copiesSizes(const OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  const std::string_view name = baseName(op);
  const bool is_in_place = !schema.name().ends_with(name);
  const auto is_tensor = [](const c10::Argument& result) {
    return result.type() == c10::TensorType::get();
  };
  const auto aliases = [](const c10::Argument& result) { return result.alias_info() != nullptr; };
  return (op.hasTag(at::Tag::pointwise) || kSizeCopiers.contains(name) ||
          shortName(op) == "arange") &&
         std::ranges::all_of(schema.returns(), is_tensor) && schema.is_mutable() == is_in_place &&
         std::ranges::any_of(schema.returns(), aliases) == is_in_place;
}

Results probedResults(const SymbolicCall& call) {
  std::vector<std::optional<TensorShape>> found = probe(call);
  Results results;
  if (call.isInPlace()) return results;
  for (std::optional<TensorShape>& each : found)
    results.push_back(each ? makeTensorOrLazy(std::move(each->shape), each->type) : Tensor());
  return results;
}

}  // namespace weft::aten
