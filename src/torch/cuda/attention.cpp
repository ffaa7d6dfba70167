#include "torch/cuda/attention.h"

#include <ATen/ops/_scaled_dot_product_efficient_attention.h>
#include <ATen/ops/_scaled_dot_product_efficient_attention_backward.h>
#include <ATen/ops/_scaled_dot_product_flash_attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_backward.h>
#include <ATen/ops/constant_pad_nd.h>

#include "runtime/interval.h"

namespace weft::aten {
namespace {

using at::Tensor;

/// In elements, for addresses and for the strides of all but the last dimension.
constexpr int64_t kAlignment = 8;
/// Beyond this, flash attention has no gradient on some GPUs.
constexpr int64_t kMaxFlashFeatures = 192;
/// The efficient kernel's sums have room for a multiple of this many queries.
constexpr int64_t kQueryBlock = 32;
/// A limit of the grid.
constexpr int64_t kMaxBatch = 65535;

bool isAligned(const Tensor& tensor) {
  const auto divides = [](int64_t count) { return count % kAlignment == 0; };
  return tensor.stride(-1) == 1 && divides(tensor.storage_offset()) &&
         std::ranges::all_of(tensor.strides().slice(0, tensor.dim() - 1), divides);
}

Tensor aligned(const Tensor& tensor) {
  if (isAligned(tensor)) return tensor;
  std::vector<int64_t> sizes = tensor.sizes().vec();
  sizes.back() = roundUp(sizes.back(), kAlignment);
  return tensor.new_zeros(sizes).narrow(-1, 0, tensor.size(-1)).copy_(tensor);
}

/// The gradients' kernels take it for granted that an output lies as they would have written it.
Tensor withHeadsInside(const Tensor& tensor) {
  const Tensor stored = tensor.transpose(1, 2);
  return (stored.is_contiguous() && isAligned(stored) ? stored
                                                      : stored.clone(at::MemoryFormat::Contiguous))
      .transpose(1, 2);
}

class CudaAttention {
 public:
  /// `heads` starts with the query, the key and the value; `options` with the causal flag.
  CudaAttention(c10::ArrayRef<c10::IValue> heads, c10::ArrayRef<c10::IValue> options)
      : query_(aligned(heads[0].toTensor())),
        key_(aligned(heads[1].toTensor())),
        value_(aligned(heads[2].toTensor())),
        is_causal_(options[0].toBool()),
        mask_(options[1].toOptional<Tensor>().value_or(Tensor())),
        scale_(options[2].toOptional<double>()) {}

  torch::jit::Stack forward() const {
    if (suitsFlash()) {
      const auto results = at::_scaled_dot_product_flash_attention(
          query_, key_, value_, 0, is_causal_, /*return_debug_mask=*/false, scale_);
      return {std::get<0>(results), std::get<1>(results)};
    }
    const auto results = at::_scaled_dot_product_efficient_attention(
        query_, forEachHead(key_), forEachHead(value_),
        mask_.defined() ? std::optional(bias()) : std::nullopt, /*compute_log_sumexp=*/true, 0,
        is_causal_, scale_);
    return {std::get<0>(results), std::get<1>(results).narrow(2, 0, query_.size(2))};
  }

  torch::jit::Stack backward(const Tensor& grad, const Tensor& output,
                             const Tensor& log_sums) const {
    // Without dropout, the state of the generator is not read.
    const Tensor state = query_.new_empty({2}, at::kUInt64);
    if (suitsFlash()) {
      const auto [to_query, to_key, to_value] = at::_scaled_dot_product_flash_attention_backward(
          withHeadsInside(grad), query_, key_, value_, withHeadsInside(output),
          log_sums.contiguous(), Tensor(), Tensor(), query_.size(2), key_.size(2), 0, is_causal_,
          state, state, scale_);
      return {to_query, to_key, to_value};
    }
    const int64_t spare = roundUp(query_.size(2), kQueryBlock) - query_.size(2);
    const Tensor padded =
        at::constant_pad_nd(log_sums, {0, spare}, std::numeric_limits<double>::infinity());
    const auto results = at::_scaled_dot_product_efficient_attention_backward(
        withHeadsInside(grad), query_, forEachHead(key_), forEachHead(value_),
        mask_.defined() ? bias() : mask_, withHeadsInside(output),
        padded.clone(at::MemoryFormat::Contiguous), state, state, 0, {true, true, true, false},
        is_causal_, scale_);
    return {std::get<0>(results), overSharedHeads(std::get<1>(results)),
            overSharedHeads(std::get<2>(results))};
  }

 private:
  /// Its causal mask starts from the last query and key, not from the first.
  bool suitsFlash() const {
    return query_.scalar_type() != at::kFloat && !mask_.defined() &&
           query_.size(3) <= kMaxFlashFeatures && (!is_causal_ || query_.size(2) == key_.size(2));
  }

  int64_t sharers() const { return query_.size(1) / key_.size(1); }

  Tensor forEachHead(const Tensor& shared) const {
    if (sharers() == 1) return shared;
    return aligned(shared.unsqueeze(2).expand({-1, -1, sharers(), -1, -1}).flatten(1, 2));
  }

  Tensor overSharedHeads(const Tensor& grad) const {
    return sharers() == 1 ? grad : grad.unflatten(1, {key_.size(1), sharers()}).sum(2);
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
        .expand({query_.size(0), query_.size(1), query_.size(2), key_.size(2)});
  }

  Tensor query_;
  Tensor key_;
  Tensor value_;
  bool is_causal_;
  Tensor mask_;
  std::optional<double> scale_;
};

}  // namespace

bool suitsCudaAttention(const Tensor& query, const Tensor& mask) {
  const at::ScalarType type = query.scalar_type();
  return (type == at::kFloat || type == at::kHalf || type == at::kBFloat16) && query.dim() == 4 &&
         query.numel() > 0 && query.size(3) % kAlignment == 0 && query.size(0) <= kMaxBatch &&
         query.size(1) <= kMaxBatch &&
         (!mask.defined() || mask.scalar_type() == type || mask.scalar_type() == at::kBool);
}

bool callCudaAttention(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const std::string& name = op.operator_name().name;
  if (!name.starts_with("aten::_scaled_dot_product_flash_attention_for_cpu")) return false;
  const bool is_backward = name.ends_with("_backward");
  const c10::ArrayRef<c10::IValue> arguments = stack;
  const c10::ArrayRef<c10::IValue> heads = arguments.slice(is_backward ? 1 : 0);
  const c10::ArrayRef<c10::IValue> options = arguments.slice(arguments.size() - 3);
  const double dropout = arguments[arguments.size() - 4].toDouble();
  if (dropout != 0 || !suitsCudaAttention(heads[0].toTensor(),
                                          options[1].toOptional<Tensor>().value_or(Tensor()))) {
    return false;
  }
  const CudaAttention attention(heads, options);
  stack = is_backward ? attention.backward(arguments[0].toTensor(), heads[3].toTensor(),
                                           heads[4].toTensor())
                      : attention.forward();
  return true;
}

}  // namespace weft::aten
