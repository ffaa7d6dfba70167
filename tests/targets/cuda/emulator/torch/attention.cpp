#include "attention.h"

#include <ATen/Context.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/constant_pad_nd.h>

namespace weft::emulator {
namespace {

using at::Tensor;
using Scale = std::optional<double>;

/// By back end, forward and backward together.
std::array<std::atomic<int64_t>, at::num_sdp_backends> attention_calls;

void countCall(at::SDPBackend backend) { ++attention_calls.at(static_cast<size_t>(backend)); }

void checkAligned(std::initializer_list<Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    TORCH_CHECK(tensor.dim() == 4 && tensor.stride(3) == 1 && tensor.storage_offset() % 8 == 0 &&
                    tensor.stride(0) % 8 == 0 && tensor.stride(1) % 8 == 0 &&
                    tensor.stride(2) % 8 == 0,
                "an operand of attention is not correctly aligned");
  }
}

void checkFlash(const Tensor& query, const Tensor& key, const Tensor& value, bool is_causal) {
  countCall(at::SDPBackend::flash_attention);
  checkAligned({query, key, value});
  TORCH_CHECK(query.element_size() == 2 && query.size(3) % 8 == 0 && query.size(3) <= 192 &&
                  (!is_causal || query.size(2) == key.size(2)),
              "flash attention does not take these operands");
}

std::optional<Tensor> checkEfficient(const Tensor& query, const Tensor& key, const Tensor& value,
                                     const Tensor& bias) {
  countCall(at::SDPBackend::efficient_attention);
  checkAligned({query, key, value});
  TORCH_CHECK(query.size(1) == key.size(1) && query.element_size() <= 4 && query.size(3) % 8 == 0,
              "efficient attention does not take these operands");
  if (!bias.defined()) return std::nullopt;
  checkAligned({bias});
  TORCH_CHECK(bias.dtype() == query.dtype() &&
                  bias.sizes().equals({query.size(0), query.size(1), query.size(2), key.size(2)}),
              "attn_bias has the wrong type or shape");
  return bias;
}

bool suitsCudnn(const Tensor& query, bool needs_gradient) {
  return query.element_size() == 2 && query.size(3) % 8 == 0 &&
         query.size(3) <= (needs_gradient ? 128 : 256);
}

void checkCudnn(const Tensor& query, const Tensor& key, const Tensor& value, bool is_backward) {
  countCall(at::SDPBackend::cudnn_attention);
  checkAligned({query, key, value});
  TORCH_CHECK(suitsCudnn(query, is_backward), "cuDNN's attention does not take these operands");
}

int64_t paddedLength(const Tensor& query) { return (query.size(2) + 31) / 32 * 32; }

Tensor withHeadsInside(const Tensor& tensor) {
  return tensor.transpose(1, 2).contiguous().transpose(1, 2);
}

std::tuple<Tensor, Tensor, Tensor, Tensor, c10::SymInt, c10::SymInt, Tensor, Tensor, Tensor> flash(
    const Tensor& query, const Tensor& key, const Tensor& value, double dropout, bool is_causal,
    bool /*debugs*/, Scale scale) {
  checkFlash(query, key, value, is_causal);
  const auto [output, sums] = at::_scaled_dot_product_flash_attention_for_cpu(
      query, key, value, dropout, is_causal, std::nullopt, scale);
  return {output, sums.contiguous(), {}, {}, query.size(2), key.size(2), {}, {}, {}};
}

std::tuple<Tensor, Tensor, Tensor> flashBackward(
    const Tensor& grad, const Tensor& query, const Tensor& key, const Tensor& value,
    const Tensor& output, const Tensor& sums, const Tensor& starts, const Tensor& /*key_starts*/,
    c10::SymInt /*queries*/, c10::SymInt /*keys*/,  // NOLINT(performance-unnecessary-value-param)
    double dropout, bool is_causal, const Tensor& /*seed*/, const Tensor& /*offset*/, Scale scale) {
  checkFlash(query, key, value, is_causal);
  TORCH_CHECK(sums.is_contiguous() && !starts.defined(), "the sums are not as flash wrote them");
  return at::_scaled_dot_product_flash_attention_for_cpu_backward(
      grad, query, key, value, output, sums, dropout, is_causal, std::nullopt, scale);
}

std::tuple<Tensor, Tensor, Tensor, Tensor> efficient(const Tensor& query, const Tensor& key,
                                                     const Tensor& value,
                                                     const std::optional<Tensor>& bias,
                                                     bool keeps_sums, double dropout,
                                                     bool is_causal, Scale scale) {
  const auto [output, sums] = at::_scaled_dot_product_flash_attention_for_cpu(
      query, key, value, dropout, is_causal,
      checkEfficient(query, key, value, bias.value_or(Tensor())), scale);
  const int64_t length = keeps_sums ? paddedLength(query) : 0;
  return {withHeadsInside(output),
          at::constant_pad_nd(sums, {0, length - query.size(2)}, INFINITY).contiguous(),
          {},
          {}};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> efficientBackward(
    const Tensor& grad, const Tensor& query, const Tensor& key, const Tensor& value,
    const Tensor& bias, const Tensor& output, const Tensor& sums, const Tensor& /*seed*/,
    const Tensor& /*offset*/, double dropout, std::array<bool, 4> /*wanted*/, bool is_causal,
    Scale scale) {
  TORCH_CHECK(output.transpose(1, 2).is_contiguous() && sums.is_contiguous() &&
                  sums.size(2) == paddedLength(query),
              "the output or the sums are not as efficient attention wrote them");
  const auto [to_query, to_key, to_value] =
      at::_scaled_dot_product_flash_attention_for_cpu_backward(
          grad, query, key, value, output, sums.narrow(2, 0, query.size(2)), dropout, is_causal,
          checkEfficient(query, key, value, bias), scale);
  return {to_query, to_key, to_value, {}};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, c10::SymInt, c10::SymInt, Tensor, Tensor, Tensor> cudnn(
    const Tensor& query, const Tensor& key, const Tensor& value, const std::optional<Tensor>& bias,
    bool keeps_sums, double dropout, bool is_causal, bool /*debugs*/, Scale scale) {
  checkCudnn(query, key, value, /*is_backward=*/false);
  const auto [output, sums] = at::_scaled_dot_product_flash_attention_for_cpu(
      query, key, value, dropout, is_causal, bias, scale);
  const Tensor kept = keeps_sums ? sums.contiguous().unsqueeze(3) : Tensor();
  return {output, kept, {}, {}, query.size(2), key.size(2), {}, {}, {}};
}

// NOLINTBEGIN(performance-unnecessary-value-param): the operator's schema decides these.
std::tuple<Tensor, Tensor, Tensor> cudnnBackward(
    const Tensor& grad, const Tensor& query, const Tensor& key, const Tensor& value,
    const Tensor& output, const Tensor& sums, const Tensor& seed, const Tensor& /*offset*/,
    const Tensor& bias, const Tensor& starts, const Tensor& /*key_starts*/, c10::SymInt /*queries*/,
    c10::SymInt /*keys*/, double dropout, bool is_causal, Scale scale) {
  // NOLINTEND(performance-unnecessary-value-param)
  checkCudnn(query, key, value, /*is_backward=*/true);
  TORCH_CHECK(sums.dim() == 4 && sums.is_contiguous() && seed.scalar_type() == at::kLong &&
                  !bias.defined() && !starts.defined(),
              "the sums or the seed are not as cuDNN wrote them");
  return at::_scaled_dot_product_flash_attention_for_cpu_backward(
      grad, query, key, value, output, sums.squeeze(3), dropout, is_causal, std::nullopt, scale);
}

int64_t choose(const Tensor& query, const Tensor& /*key*/, const Tensor& /*value*/,
               const std::optional<Tensor>& mask, double /*dropout*/, bool /*is_causal*/,
               Scale /*scale*/, bool /*grouped*/) {
  using enum at::SDPBackend;
  at::Context& context = at::globalContext();
  const bool needs_gradient = query.requires_grad() && at::GradMode::is_enabled();
  for (const at::SDPBackend backend : context.sDPPriorityOrder()) {
    if ((backend == flash_attention && context.userEnabledFlashSDP() && !mask &&
         query.element_size() == 2) ||
        (backend == efficient_attention && context.userEnabledMemEfficientSDP()) ||
        (backend == math && context.userEnabledMathSDP()) ||
        (backend == cudnn_attention && context.userEnabledCuDNNSDP() &&
         suitsCudnn(query, needs_gradient))) {
      return static_cast<int64_t>(backend);
    }
  }
  TORCH_CHECK(false, "no kernel of attention suits");
}

}  // namespace

/// For Python, through ctypes.
extern "C" [[gnu::visibility("default")]] int64_t count_attention_calls(int backend) {
  return attention_calls.at(backend);
}

void addAttentionChoice(torch::Library& library) { library.impl("_fused_sdp_choice", choose); }

void addAttention(torch::Library& library) {
  library.impl("_scaled_dot_product_cudnn_attention", cudnn);
  library.impl("_scaled_dot_product_cudnn_attention_backward", cudnnBackward);
  library.impl("_scaled_dot_product_flash_attention", flash);
  library.impl("_scaled_dot_product_flash_attention_backward", flashBackward);
  library.impl("_scaled_dot_product_efficient_attention", efficient);
  library.impl("_scaled_dot_product_efficient_attention_backward", efficientBackward);
}

}  // namespace weft::emulator
