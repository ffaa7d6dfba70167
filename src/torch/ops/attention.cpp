// Attention is a library call inside the graph, to the fused kernel that eager picks on the CPU.

#include <ATen/ExpandUtils.h>
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>

#include "torch/mirror.h"
#include "torch/operator_table.h"

namespace weft::aten {
namespace {

/// Without this, PyTorch gives an outside device the unfused path.
int64_t chooseKernel(const Tensor& query, const Tensor& key, const Tensor& value,
                     const std::optional<Tensor>& mask, double dropout, bool is_causal,
                     std::optional<double> scale, bool grouped) {
  return at::native::_fused_sdp_choice_cpp(query, key, value, mask, dropout, is_causal, scale,
                                           grouped);
}

/// A yes would send `nn.TransformerEncoder` to nested tensors, which the device does not have.
bool suitsNestedTensors(const Tensor& /*input*/, const Tensor& /*mask*/) { return false; }

void requirePlainAttention(const Tensor& query, const Tensor& key, const Tensor& value,
                           double dropout, const Tensor& mask) {
  for (const Tensor& tensor : {query, key, value}) {
    require(tensor.dim() == 4 && tensor.numel() > 0 && tensor.dtype() == query.dtype() &&
            tensor.size(0) == query.size(0) && tensor.size(3) == query.size(3));
  }
  require(query.is_floating_point() && dropout == 0 && key.sizes() == value.sizes() &&
          query.size(1) % key.size(1) == 0);
  if (!mask.defined()) return;
  require((mask.dim() == 2 || mask.dim() == 4) &&
          at::is_expandable_to(mask.sizes(),
                               {query.size(0), query.size(1), query.size(2), key.size(2)}));
}

/// A tensor of sizes (batch, heads, length, ...) that lies in memory as (batch, length, heads,
/// ...).
Tensor withHeadsInside(at::IntArrayRef sizes, at::ScalarType type) {
  Ints stored = sizes.vec();
  std::swap(stored[1], stored[2]);
  Ints strides = rowMajorStrides(stored);
  std::swap(strides[1], strides[2]);
  return makeTensor(sizes, strides, type);
}

Results attention(const Tensor& query, const Tensor& key, const Tensor& value, double dropout,
                  bool /*is_causal*/, const Tensor& mask) {
  requirePlainAttention(query, key, value, dropout, mask);
  return {makeTensor(query.sizes(), stridesLike(query), query.scalar_type()),
          withHeadsInside(query.sizes().slice(0, 3), scalarType(mathType(typeOf(query))))};
}

Results attentionBackward(const Tensor& grad, const Tensor& query, const Tensor& key,
                          const Tensor& value, const Tensor& /*output*/, const Tensor& /*log_sum*/,
                          double dropout, bool /*is_causal*/, const Tensor& mask) {
  requirePlainAttention(query, key, value, dropout, mask);
  require(grad.sizes() == query.sizes());
  const at::ScalarType type = query.scalar_type();
  return {withHeadsInside(query.sizes(), type), withHeadsInside(key.sizes(), type),
          withHeadsInside(value.sizes(), type)};
}

}  // namespace

void addAttention(OperatorTable& table) {
  at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(chooseKernel);
  table.library().impl("_fused_sdp_choice", TORCH_FN(chooseKernel));
  table.library().impl("_nested_tensor_from_mask_left_aligned", TORCH_FN(suitsNestedTensors));
  table.shapeRule("_scaled_dot_product_flash_attention_for_cpu", attention);
  table.shapeRule("_scaled_dot_product_flash_attention_for_cpu_backward", attentionBackward);
  table.cannotFailOnFloats({"_scaled_dot_product_flash_attention_for_cpu",
                            "_scaled_dot_product_flash_attention_for_cpu_backward"});
}

}  // namespace weft::aten
