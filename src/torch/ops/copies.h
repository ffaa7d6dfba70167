#pragma once

#include <ATen/core/Tensor.h>

namespace weft::aten {

/// `copy_` between device tensors that pass its checks.
void copyOnDevice(const at::Tensor& target, const at::Tensor& source);

/// A device tensor with the value that a host tensor has now. It does not wait.
at::Tensor upload(const at::Tensor& source);

}  // namespace weft::aten
