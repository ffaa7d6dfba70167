#pragma once

#include <ATen/core/Tensor.h>

// A strided nested tensor is PyTorch's own: one buffer on the device, and tables on the host of its
// components' sizes, strides and offsets.

namespace weft::aten {

/// A row for each component.
const at::Tensor& sizeTableOf(const at::Tensor& nested);

/// The elements of a contiguous one, as a vector.
at::Tensor elementsOf(const at::Tensor& nested);

/// A contiguous one. `elements` must be contiguous too, and all of its storage.
at::Tensor nestedOf(const at::Tensor& elements, const at::Tensor& size_table);
/// A contiguous one, with copies of at least one component.
at::Tensor nestedOf(at::TensorList components);

/// A tensor, dense or nested, on `place`. A nested one keeps its strides.
at::Tensor movedTo(const at::Tensor& tensor, c10::Device place);

}  // namespace weft::aten
