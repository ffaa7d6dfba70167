// Whether `scaled_dot_product_attention` calls the fused operator.

#include <ATen/Context.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/native/transformers/sdp_utils_cpp.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <ATen/ops/scaled_dot_product_attention_native.h>

#include <algorithm>
#include <array>

#include "torch/device/selection.h"
#include "torch/ops/attention.h"
#include "torch/ops/families.h"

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

/// The path of attention under an `sdpa_kernel` that was written for CUDA, and that the CPU's rule
/// would refuse or take to forbid fusing. Any of CUDA's fused back ends stands for the device's
/// fused operator, and what that cannot do takes the unfused path. Empty if the CPU's rule serves.
std::optional<at::SDPBackend> choiceAsOnCuda(const sdp::sdp_params& call) {
  const at::Context& context = at::globalContext();
  const bool has_flash = context.userEnabledFlashSDP();
  const bool fuses =
      has_flash || context.userEnabledMemEfficientSDP() || context.userEnabledCuDNNSDP();
  // Where it is the only fused kernel, turning flash off is the way to get a second derivative.
  if (!fuses ||
      (context.userEnabledMathSDP() && (has_flash || !libraryTraits().has_several_attentions)))
    return std::nullopt;
  return isFusable(call) ? at::SDPBackend::flash_attention : at::SDPBackend::math;
}

/// Only its sizes mean anything. They may be symbols, which making it does not look at.
Tensor withUnitStrides(const Tensor& mask) {
  Tensor like = at::detail::make_tensor<c10::TensorImpl>(
      c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), mask.dtype(), mask.device());
  like.unsafeGetTensorImpl()->set_sizes_and_strides(mask.sym_sizes(),
                                                    std::vector<c10::SymInt>(mask.dim(), 1));
  return like;
}

bool dropsInFusedOperator(const sdp::sdp_params& call, std::optional<double> scale) {
  const at::Context& context = at::globalContext();
  if (call.dropout == 0 || (context.userEnabledMathSDP() && !context.userEnabledFlashSDP()))
    return false;
  const Tensor mask = call.attn_mask.value_or(Tensor());
  return fusesDropout({call.query, call.key, call.value, mask, call.is_causal, scale},
                      call.dropout) &&
         (call.enable_gqa || call.query.size(1) == call.key.size(1));
}

/// Without this, PyTorch gives an outside device the unfused path.
int64_t chooseKernel(const Tensor& query, const Tensor& key, const Tensor& value,
                     const std::optional<Tensor>& mask, double dropout, bool is_causal,
                     std::optional<double> scale, bool grouped) {
  if (dropsInFusedOperator({query, key, value, mask, dropout, is_causal, grouped}, scale))
    return static_cast<int64_t>(at::SDPBackend::overrideable);
  if (const auto choice = choiceAsOnCuda({query, key, value, mask, dropout, false, grouped}))
    return static_cast<int64_t>(*choice);
  // The rule takes a mask with any strides only on the host.
  const bool hides_strides =
      mask && mask->defined() && !mask->is_nested() && !mask->requires_grad();
  return at::native::_fused_sdp_choice_cpp(query, key, value,
                                           hides_strides ? withUnitStrides(*mask) : mask, dropout,
                                           is_causal, scale, grouped);
}

/// A copy whose broadcast dimensions stay so.
Tensor compactCopy(const Tensor& tensor) {
  Tensor compact = tensor;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.stride(dim) == 0) compact = compact.slice(dim, 0, 1);
  }
  return compact.clone().expand(tensor.sizes());
}

/// With dropout, eager saves neither the query, the key, the mask nor the result, so the program
/// may change them. The fused operator saves all, and so is given copies, which share their values.
Tensor attendAboveAutograd(const Tensor& query, const Tensor& key, const Tensor& value,
                           const std::optional<Tensor>& mask, double dropout, bool is_causal,
                           std::optional<double> scale, bool grouped) {
  if (dropout == 0 || !at::GradMode::is_enabled() ||
      !dropsInFusedOperator({query, key, value, mask, dropout, is_causal, grouped}, scale)) {
    return at::native::scaled_dot_product_attention(query, key, value, mask, dropout, is_causal,
                                                    scale, grouped);
  }
  const bool copies_mask = mask && mask->defined() && mask->is_floating_point();
  return at::native::scaled_dot_product_attention(query.clone(), key.clone(), value.clone(),
                                                  copies_mask ? compactCopy(*mask) : mask, dropout,
                                                  is_causal, scale, grouped)
      .clone();
}

}  // namespace

void addAttentionChoice(OperatorTable& table) {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(chooseKernel);
  table.library().impl("_fused_sdp_choice", TORCH_FN(chooseKernel));
  makeLibrary("aten", c10::DispatchKey::AutogradPrivateUse1)
      .impl("scaled_dot_product_attention", TORCH_FN(attendAboveAutograd));
}

}  // namespace weft::aten
