// PyTorch composes `linear` of up to four views and a product. Where nothing can see those views,
// making them would take as long as recording the product does.

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/linear_native.h>
#include <ATen/ops/mm.h>
#include <torch/csrc/autograd/forward_grad.h>

#include "torch/ops/composites.h"
#include "torch/ops/families.h"

namespace weft::aten {
namespace {

/// Whether only the device's own kernels would be given it.
bool isUnwatched(const Tensor& tensor) {
  using enum c10::DispatchKey;
  constexpr c10::DispatchKeySet kUsual(
      {PrivateUse1, ADInplaceOrView, AutogradPrivateUse1, AutocastPrivateUse1});
  return kUsual.isSupersetOf(tensor.key_set()) &&
         !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides() && tensor.numel() > 0 &&
         !(tensor.requires_grad() && at::GradMode::is_enabled());
}

Tensor matrixOn(const Tensor& tensor, at::IntArrayRef sizes, at::IntArrayRef strides) {
  Tensor matrix = tensorOn(tensor.storage(), tensor);
  matrix.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return matrix;
}

Tensor linear(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias) {
  const bool has_bias = bias && bias->defined();
  if (!isUnwatched(weight) || !isUnwatched(input) || weight.dim() != 2 || input.dim() < 2 ||
      !input.is_contiguous() || (has_bias && (!isUnwatched(*bias) || bias->dim() != 1)) ||
      !c10::default_included_set.isSupersetOf(c10::impl::tls_local_dispatch_key_set().included_) ||
      torch::autograd::ForwardADLevel::try_get_by_idx(0) != nullptr) {
    return at::native::linear(input, weight, bias);
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const int64_t depth = input.size(-1);
  const Tensor rows =
      input.dim() == 2 ? input : matrixOn(input, {input.numel() / depth, depth}, {depth, 1});
  const Tensor columns =
      matrixOn(weight, {weight.size(1), weight.size(0)}, {weight.stride(1), weight.stride(0)});
  Tensor result = has_bias ? at::addmm(*bias, rows, columns) : at::mm(rows, columns);
  if (input.dim() > 2) {
    at::DimVector sizes(input.sizes());
    sizes.back() = weight.size(0);
    result.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  }
  return result;
}

}  // namespace

void addLinear(OperatorTable& table) { replaceComposite(table, "linear", TORCH_FN(linear)); }

}  // namespace weft::aten
