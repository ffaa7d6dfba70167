#include "torch/ops/attention_choice.h"

#include <ATen/Context.h>
#include <ATen/native/transformers/sdp_utils_cpp.h>

#include <algorithm>
#include <array>

#include "torch/device/selection.h"

namespace weft::aten {
namespace {

bool isFusable(const sdp::sdp_params& call) {
  // Each takes those before it for granted.
  const std::array conditions{
      sdp::check_nested_tensor,   sdp::check_for_dropout,
      sdp::check_tensor_shapes,   +sdp::check_batch_size_and_num_heads_dense<true>,
      sdp::check_attn_mask_shape, sdp::check_nonzero_sequence_lengths_dense};
  const auto has_rows_like_query = [&](const at::Tensor& heads) {
    return heads.sym_size(3) == call.query.sym_size(3) && heads.sym_stride(3) == 1;
  };
  return call.query.is_floating_point() && call.query.element_size() > 1 &&
         std::ranges::all_of(conditions,
                             [&](auto holds) { return holds(call, /*debug=*/false); }) &&
         std::ranges::all_of(std::array{call.query, call.key, call.value}, has_rows_like_query);
}

}  // namespace

std::optional<at::SDPBackend> choiceAsOnCuda(const at::Tensor& query, const at::Tensor& key,
                                             const at::Tensor& value,
                                             const std::optional<at::Tensor>& mask, double dropout,
                                             bool grouped) {
  const at::Context& context = at::globalContext();
  const bool has_flash = context.userEnabledFlashSDP();
  const bool fuses =
      has_flash || context.userEnabledMemEfficientSDP() || context.userEnabledCuDNNSDP();
  // Where it is the only fused kernel, turning flash off is the way to get a second derivative.
  if (!fuses || (context.userEnabledMathSDP() && (has_flash || !library().has_several_attentions)))
    return std::nullopt;
  return isFusable({query, key, value, mask, dropout, /*is_causal=*/false, grouped})
             ? at::SDPBackend::flash_attention
             : at::SDPBackend::math;
}

}  // namespace weft::aten
