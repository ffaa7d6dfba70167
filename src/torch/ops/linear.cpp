// PyTorch composes `linear` of up to four views and a product. Where nothing can see those views,
// making them, and dispatching again, would take longer than recording the product does.

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/linear_native.h>
#include <ATen/ops/mm.h>
#include <ATen/record_function.h>
#include <torch/csrc/autograd/forward_grad.h>

#include "torch/device/device.h"
#include "torch/dispatch/call_device.h"
#include "torch/ops/composites.h"
#include "torch/ops/families.h"
#include "torch/ops/products.h"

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

Tensor matrixOf(const Factor& factor) {
  Tensor matrix = tensorOn(factor.tensor.storage(), factor.tensor);
  matrix.unsafeGetTensorImpl()->set_sizes_and_strides(
      std::array{factor.rows, factor.columns}, std::array{factor.row_stride, factor.column_stride});
  return matrix;
}

/// Whether the product cannot fail, and nothing looks on that would miss its operator.
bool needsNoDispatch(const Factor& rows, const Factor& columns, const Tensor& bias) {
  const std::optional<DType> type = elementType(rows.tensor.scalar_type());
  const auto agrees = [&](const Tensor& other) {
    return other.dtype() == rows.tensor.dtype() && other.device() == rows.tensor.device();
  };
  return type && isFloat(*type) && agrees(columns.tensor) && rows.columns == columns.rows &&
         (!bias.defined() || (agrees(bias) && bias.size(0) == columns.columns)) &&
         isGeneratedProduct(rows, columns) && !tracer().modes().audits && !at::hasCallbacks();
}

Tensor recordProduct(const Factor& rows, const Factor& columns, const Tensor& bias, IntSpan sizes) {
  const Recording recording(tracer(), bias.defined() ? "aten::addmm" : "aten::mm");
  const DType type = typeOf(rows.tensor);
  Expr sums = productOf(rows, columns).reshape(std::array{rows.rows, columns.columns});
  if (bias.defined()) sums = sums + readMath(bias, type);
  metrics().add(Counter::OpsRecorded);
  return tensorOf(sums.to(type).reshape(sizes));
}

Tensor linear(const Tensor& input, const Tensor& weight, const std::optional<Tensor>& bias) {
  const bool has_bias = bias && bias->defined();
  if (!isUnwatched(weight) || !isUnwatched(input) || weight.dim() != 2 || input.dim() < 2 ||
      !input.is_contiguous() || (has_bias && (!isUnwatched(*bias) || bias->dim() != 1)) ||
      !c10::default_included_set.isSupersetOf(c10::impl::tls_local_dispatch_key_set().included_) ||
      torch::autograd::ForwardADLevel::try_get_by_idx(0) != nullptr) {
    return at::native::linear(input, weight, bias);
  }
  const int64_t depth = input.size(-1);
  const Factor rows{input, input.numel() / depth, depth, depth, 1};
  const Factor columns{weight, weight.size(1), weight.size(0), weight.stride(1), weight.stride(0)};
  const c10::MaybeOwned<Tensor> addend = at::borrow_from_optional_tensor(bias);
  at::DimVector sizes(input.sizes());
  sizes.back() = columns.columns;
  if (needsNoDispatch(rows, columns, *addend)) {
    const OnDevice on_device = onDeviceOf(input);
    noteProduct(rows.rows, weight);
    Tensor result = recordProduct(rows, columns, *addend, sizes);
    waiter().afterOperator();
    return result;
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  Tensor result = has_bias ? at::addmm(*bias, matrixOf(rows), matrixOf(columns))
                           : at::mm(matrixOf(rows), matrixOf(columns));
  result.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return result;
}

}  // namespace

void addLinear(OperatorTable& table) { replaceComposite(table, "linear", TORCH_FN(linear)); }

}  // namespace weft::aten
