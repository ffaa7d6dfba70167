#include "torch/nested/parts.h"

#include <ATen/NestedTensorImpl.h>
#include <ATen/ops/_nested_tensor_from_tensor_list.h>

namespace weft::aten {

using at::native::get_nested_tensor_impl;
using at::native::NestedTensorImpl;

const at::Tensor& sizeTableOf(const at::Tensor& nested) {
  return get_nested_tensor_impl(nested)->get_nested_sizes();
}

at::Tensor elementsOf(const at::Tensor& nested) {
  return get_nested_tensor_impl(nested)->get_buffer().narrow(0, 0, nested.numel());
}

at::Tensor nestedOf(const at::Tensor& elements, const at::Tensor& size_table) {
  return at::detail::make_tensor<NestedTensorImpl>(elements.view(-1), size_table);
}

at::Tensor nestedOf(at::TensorList components) {
  return at::_nested_tensor_from_tensor_list(components);
}

at::Tensor movedTo(const at::Tensor& tensor, c10::Device place) {
  if (!tensor.is_nested()) return tensor.to(place);
  const NestedTensorImpl& impl = *get_nested_tensor_impl(tensor);
  return at::detail::make_tensor<NestedTensorImpl>(
      impl.get_unsafe_storage_as_tensor().to(place), impl.get_nested_sizes(),
      impl.get_nested_strides(), impl.get_storage_offsets());
}

}  // namespace weft::aten
