#include "targets/cuda/torch/attention.h"

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/_fused_sdp_choice.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_backward.h>
#include <ATen/ops/constant_pad_nd.h>

#include "support/interval.h"
#include "targets/backend.h"

namespace weft::cuda {
namespace {

using at::Tensor;

/// In elements: for addresses, for the number of features, and for all strides but theirs.
constexpr int64_t kAlignment = 8;
/// Beyond this, flash attention has no gradient on some GPUs.
constexpr int64_t kMaxFlashFeatures = 192;
/// The efficient kernel's sums have room for a multiple of this many queries.
constexpr int64_t kQueryBlock = 32;
/// Of the batch and of the heads, which are dimensions of the grid.
constexpr int64_t kMaxGridExtent = 65535;
constexpr double kUnbounded = std::numeric_limits<double>::infinity();

/// The last dimension is filled up with zeros, which add nothing to any product.
Tensor aligned(const Tensor& tensor) {
  const auto divides = [](int64_t count) { return count % kAlignment == 0; };
  if (tensor.stride(-1) == 1 && divides(tensor.size(-1)) && divides(tensor.storage_offset()) &&
      std::ranges::all_of(tensor.strides().slice(0, tensor.dim() - 1), divides)) {
    return tensor;
  }
  std::vector<int64_t> sizes = tensor.sizes().vec();
  sizes.back() = roundUp(sizes.back(), kAlignment);
  Tensor copy = tensor.new_zeros(sizes);
  copy.narrow(-1, 0, tensor.size(-1)).copy_(tensor);
  return copy;
}

/// The gradients' kernels take it for granted that an output lies as they would have written it.
Tensor asWritten(const Tensor& output) {
  return aligned(output.transpose(1, 2).contiguous()).transpose(1, 2);
}

class CudaAttention {
 public:
  /// `heads` starts with the query, the key and the value; `options` with the causal flag.
  CudaAttention(c10::ArrayRef<c10::IValue> heads, c10::ArrayRef<c10::IValue> options)
      : query_(heads[0].toTensor()),
        key_(heads[1].toTensor()),
        value_(heads[2].toTensor()),
        is_causal_(options[0].toBool()),
        mask_(options[1].toOptional<Tensor>().value_or(Tensor())),
        scale_(options[2].toOptional<double>().value_or(1 / std::sqrt(query_.size(-1)))) {}

  /// Anything else is left to the CPU's kernel, and its errors.
  bool isWellFormed() const {
    return haveMatchingHeads(query_, key_, value_) &&
           (!mask_.defined() || mask_.is_floating_point());
  }

  torch::jit::Stack forward() const {
    Tensor output;
    Tensor log_sums;
    if (!suitsFusedKernels()) {
      const Tensor all = scores();
      log_sums = all.logsumexp(3);
      log_sums.masked_fill_(log_sums == -kUnbounded, 0);
      output = (all - log_sums.unsqueeze(3)).exp_().matmul(widened(forEachHead(value_)));
    } else if (const Heads heads = alignedHeads(); prefersCudnn(heads, /*is_backward=*/false)) {
      const auto results = at::_scaled_dot_product_cudnn_attention(
          heads[0], heads[1], heads[2], std::nullopt, /*compute_log_sumexp=*/true, 0, is_causal_,
          false, scale_);
      output = std::get<0>(results);
      log_sums = std::get<1>(results).flatten(2);
    } else if (suitsFlash()) {
      const auto results = at::_scaled_dot_product_flash_attention(heads[0], heads[1], heads[2], 0,
                                                                   is_causal_, false, scale_);
      std::tie(output, log_sums) = std::tie(std::get<0>(results), std::get<1>(results));
    } else {
      std::tie(output, log_sums, std::ignore, std::ignore) =
          at::_scaled_dot_product_efficient_attention(
              heads[0], aligned(forEachHead(heads[1])), aligned(forEachHead(heads[2])),
              mask_.defined() ? std::optional(bias()) : std::nullopt, /*compute_log_sumexp=*/true,
              0, is_causal_, scale_);
    }
    return {like(query_, output), log_sums.narrow(2, 0, query_.size(2))};
  }

  torch::jit::Stack backward(const Tensor& grad, const Tensor& output,
                             const Tensor& log_sums) const {
    const auto [to_query, to_key, to_value] = suitsFusedKernels()
                                                  ? fusedGradients(grad, output, log_sums)
                                                  : plainGradients(widened(grad), output, log_sums);
    return {like(query_, to_query), like(key_, to_key), like(value_, to_value)};
  }

 private:
  using Gradients = std::tuple<Tensor, Tensor, Tensor>;
  /// The query, the key and the value.
  using Heads = std::array<Tensor, 3>;

  Heads alignedHeads() const { return {aligned(query_), aligned(key_), aligned(value_)}; }

  /// They hide scores before they scale them.
  bool suitsFusedKernels() const {
    return query_.scalar_type() != at::kDouble && scale_ > 0 &&
           std::max(query_.size(0), query_.size(1)) <= kMaxGridExtent &&
           (!mask_.defined() || mask_.dtype() == query_.dtype());
  }

  /// Its causal mask starts from the last query and key, not from the first.
  bool suitsFlash() const {
    const at::Context& context = at::globalContext();
    return (context.userEnabledFlashSDP() || !context.userEnabledMemEfficientSDP()) &&
           query_.scalar_type() != at::kFloat && !mask_.defined() &&
           query_.size(3) <= kMaxFlashFeatures && (!is_causal_ || query_.size(2) == key_.size(2));
  }

  /// Whether eager would choose it, which depends on the GPU, on cuDNN's release and on the
  /// program's settings. It gets no mask, since PyTorch keeps minus infinity away from it.
  bool prefersCudnn(const Heads& heads, bool is_backward) const {
    if (!at::globalContext().userEnabledCuDNNSDP() || query_.scalar_type() == at::kFloat ||
        mask_.defined()) {
      return false;
    }
    // It has gradients for fewer shapes.
    const at::AutoGradMode grad_mode(is_backward);
    const Tensor query = is_backward ? heads[0].tensor_data().set_requires_grad(true) : heads[0];
    try {
      return at::_fused_sdp_choice(query, heads[1], heads[2], std::nullopt, 0, is_causal_, scale_,
                                   query_.size(1) != key_.size(1)) ==
             static_cast<int64_t>(at::SDPBackend::cudnn_attention);
    } catch (const c10::Error&) {
      // None of the kernels that are enabled suits.
      return false;
    }
  }

  Gradients fusedGradients(const Tensor& grad, const Tensor& output, const Tensor& log_sums) const {
    const Heads heads = alignedHeads();
    // Without dropout, the state of the generator is not read.
    if (prefersCudnn(heads, /*is_backward=*/true)) {
      const Tensor state = query_.new_empty({}, at::kLong);
      return at::_scaled_dot_product_cudnn_attention_backward(
          asWritten(grad), heads[0], heads[1], heads[2], asWritten(output),
          log_sums.contiguous().unsqueeze(3), state, state, Tensor(), Tensor(), Tensor(),
          query_.size(2), key_.size(2), 0, is_causal_, scale_);
    }
    const Tensor state = query_.new_empty({2}, at::kUInt64);
    if (suitsFlash()) {
      return at::_scaled_dot_product_flash_attention_backward(
          asWritten(grad), heads[0], heads[1], heads[2], asWritten(output), log_sums.contiguous(),
          Tensor(), Tensor(), query_.size(2), key_.size(2), 0, is_causal_, state, state, scale_);
    }
    const int64_t spare = roundUp(query_.size(2), kQueryBlock) - query_.size(2);
    const Tensor padded =
        at::constant_pad_nd(log_sums, {0, spare}, kUnbounded).clone(at::MemoryFormat::Contiguous);
    const auto [to_query, to_key, to_value, to_bias] =
        at::_scaled_dot_product_efficient_attention_backward(
            asWritten(grad), heads[0], aligned(forEachHead(heads[1])),
            aligned(forEachHead(heads[2])), mask_.defined() ? bias() : mask_, asWritten(output),
            padded, state, state, 0, {true, true, true, false}, is_causal_, scale_);
    return {to_query, to_key, to_value};
  }

  Gradients plainGradients(const Tensor& grad, const Tensor& output, const Tensor& log_sums) const {
    const Tensor weights = (scores() - log_sums.unsqueeze(3)).exp_();
    const Tensor to_weights = grad.matmul(widened(forEachHead(value_)).mT());
    const Tensor to_scores = weights * (to_weights - (grad * output).sum(3, true)) * scale_;
    return {to_scores.matmul(widened(forEachHead(key_))), to_scores.mT().matmul(widened(query_)),
            weights.mT().matmul(grad)};
  }

  Tensor scores() const {
    Tensor all = widened(query_).matmul(widened(forEachHead(key_)).mT()).mul_(scale_);
    if (mask_.defined()) all.add_(mask_);
    if (!is_causal_) return all;
    return all.masked_fill_(all.new_ones({all.size(2), all.size(3)}, at::kBool).triu_(1),
                            -kUnbounded);
  }

  static Tensor widened(const Tensor& tensor) {
    return tensor.scalar_type() == at::kDouble ? tensor : tensor.to(at::kFloat);
  }

  Tensor forEachHead(const Tensor& shared) const {
    const int64_t sharers = query_.size(1) / key_.size(1);
    if (sharers == 1) return shared;
    return shared.unsqueeze(2).expand({-1, -1, sharers, -1, -1}).flatten(1, 2);
  }

  /// Undoes the padding, the widening and the repetition of heads.
  static Tensor like(const Tensor& model, const Tensor& result) {
    Tensor own = result.narrow(3, 0, model.size(3));
    if (own.size(1) != model.size(1)) own = own.unflatten(1, {model.size(1), -1}).sum(2);
    return own.to(model.scalar_type());
  }

  Tensor bias() const {
    // What is broadcast stays so, but for the keys.
    Tensor stored = mask_;
    for (int64_t d = 0; d < mask_.dim(); ++d) {
      if (mask_.stride(d) == 0) stored = stored.narrow(d, 0, 1);
    }
    std::vector<int64_t> sizes = stored.sizes().vec();
    sizes.back() = key_.size(2);
    return aligned(stored.expand(sizes))
        .narrow(-1, 0, key_.size(2))
        .expand({query_.size(0), query_.size(1), query_.size(2), key_.size(2)});
  }

  Tensor query_;
  Tensor key_;
  Tensor value_;
  bool is_causal_;
  Tensor mask_;
  double scale_;
};

}  // namespace

bool callAttention(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const std::string& name = op.operator_name().name;
  if (!name.starts_with("aten::_scaled_dot_product_flash_attention_for_cpu")) return false;
  const bool is_backward = name.ends_with("_backward");
  const c10::ArrayRef<c10::IValue> arguments = stack;
  const c10::ArrayRef<c10::IValue> heads = arguments.slice(is_backward ? 1 : 0);
  const double dropout = arguments[arguments.size() - 4].toDouble();
  const CudaAttention attention(heads, arguments.slice(arguments.size() - 3));
  if (dropout != 0 || !attention.isWellFormed()) return false;
  stack = is_backward ? attention.backward(arguments[0].toTensor(), heads[3].toTensor(),
                                           heads[4].toTensor())
                      : attention.forward();
  return true;
}

}  // namespace weft::cuda
