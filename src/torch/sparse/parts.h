#pragma once

#include <ATen/core/Tensor.h>

// Sparse tensors of any layout as lists of dense ones: the indices, and then the values. Nothing
// here dispatches on the sparse tensor.

namespace weft::aten {

inline bool isSparse(const at::Tensor& tensor) {
  return tensor.layout() != at::kStrided && tensor.layout() != at::kMkldnn &&
         tensor.layout() != at::kJagged;
}

std::vector<at::Tensor> partsOf(const at::Tensor& sparse);
/// Gives `target` these very parts, and the sizes and flag of `model`.
void setParts(const at::Tensor& target, const at::Tensor& model, c10::ArrayRef<at::Tensor> parts);
/// The same for a new tensor, on the parts' device.
at::Tensor sparseLike(const at::Tensor& model, c10::ArrayRef<at::Tensor> parts);

/// Throws unless each index of a host tensor is within its shape, which the library takes on trust.
void checkBounds(const at::Tensor& sparse);

/// A COO tensor on these very parts. With fewer than two entries, it is coalesced anyway.
at::Tensor cooTensor(const at::Tensor& indices, const at::Tensor& values, at::IntArrayRef sizes,
                     bool is_coalesced);

}  // namespace weft::aten
