#include "torch/sparse/parts.h"

#include <ATen/SparseCsrTensorUtils.h>
#include <ATen/native/SparseTensorUtils.h>

namespace weft::aten {
namespace {

using at::sparse::get_sparse_impl;
using at::sparse_csr::get_sparse_csr_impl;

at::Tensor blankTensor(at::Layout layout, const at::Tensor& values) {
  const c10::DispatchKeySet keys(
      c10::computeDispatchKey(values.scalar_type(), layout, values.device()));
  if (layout == at::kSparse)
    return at::detail::make_tensor<at::SparseTensorImpl>(keys, values.dtype());
  return at::detail::make_tensor<at::SparseCsrTensorImpl>(keys, values.device(), layout,
                                                          values.dtype());
}

void setCoo(const at::Tensor& target, const at::Tensor& indices, const at::Tensor& values,
            at::IntArrayRef sizes) {
  get_sparse_impl(target)->raw_resize_(indices.sym_size(0).guard_int(__FILE__, __LINE__),
                                       values.dim() - 1, sizes);
  get_sparse_impl(target)->set_indices_and_values_unsafe(indices, values);
}

}  // namespace

std::vector<at::Tensor> partsOf(const at::Tensor& sparse) {
  if (sparse.is_sparse())
    return {get_sparse_impl(sparse)->indices(), get_sparse_impl(sparse)->values()};
  const at::SparseCsrTensorImpl& impl = *get_sparse_csr_impl(sparse);
  return {impl.compressed_indices(), impl.plain_indices(), impl.values()};
}

void setParts(const at::Tensor& target, const at::Tensor& model, c10::ArrayRef<at::Tensor> parts) {
  if (!target.is_sparse()) {
    get_sparse_csr_impl(target)->set_member_tensors(parts[0], parts[1], parts[2], model.sizes());
    return;
  }
  const bool is_coalesced = get_sparse_impl(model)->coalesced();
  setCoo(target, parts[0], parts[1], model.sizes());
  get_sparse_impl(target)->set_coalesced(is_coalesced);
}

at::Tensor sparseLike(const at::Tensor& model, c10::ArrayRef<at::Tensor> parts) {
  at::Tensor tensor = blankTensor(model.layout(), parts.back());
  setParts(tensor, model, parts);
  return tensor;
}

void checkBounds(const at::Tensor& sparse) {
  const auto check_below = [&](const at::Tensor& indices, int64_t end) {
    if (indices.numel() == 0) return;
    const auto [least, most] = indices.aminmax();
    for (const int64_t index : {least.item<int64_t>(), most.item<int64_t>()}) {
      TORCH_CHECK(index >= 0 && index < end, "index ", index,
                  " is outside a sparse tensor of size ", sparse.sizes());
    }
  };
  const std::vector<at::Tensor> parts = partsOf(sparse);
  if (sparse.is_sparse()) {
    for (int64_t d = 0; d < parts[0].size(0); ++d) check_below(parts[0][d], sparse.size(d));
    return;
  }
  const int64_t batch_rank = parts[0].dim() - 1;
  const int64_t plain =
      sparse.layout() == at::kSparseCsr || sparse.layout() == at::kSparseBsr ? 1 : 0;
  const bool has_blocks = sparse.layout() == at::kSparseBsr || sparse.layout() == at::kSparseBsc;
  const int64_t block =
      has_blocks ? std::max<int64_t>(parts[2].size(batch_rank + 1 + plain), 1) : 1;
  check_below(parts[0], parts[1].size(-1) + 1);
  check_below(parts[1], sparse.size(batch_rank + plain) / block);
}

at::Tensor cooTensor(const at::Tensor& indices, const at::Tensor& values, at::IntArrayRef sizes,
                     bool is_coalesced) {
  at::Tensor tensor = blankTensor(at::kSparse, values);
  setCoo(tensor, indices, values, sizes);
  get_sparse_impl(tensor)->set_coalesced(is_coalesced ||
                                         TORCH_GUARD_OR_FALSE(values.sym_size(0).sym_lt(2)));
  return tensor;
}

}  // namespace weft::aten
