#pragma once

#include <ATen/core/Tensor.h>

namespace weft::aten {

/// `copy_` between device tensors that pass its checks. With no `name`, it is part of the last
/// operator.
void copyOnDevice(const at::Tensor& target, const at::Tensor& source, const char* name = nullptr);

/// A device tensor with the value that a host tensor has now. It does not wait.
at::Tensor upload(const at::Tensor& source);

/// Waits for the numbers in a tensor of int64, which `operator_name` needs for a size.
std::vector<int64_t> readSizes(const at::Tensor& sizes, std::string_view operator_name);

/// A host copy, once the program has flushed the value for a reason of its own. There is none if
/// the value was lost to a failure.
std::optional<at::Tensor> copyOnceFlushed(const at::Tensor& tensor);

}  // namespace weft::aten
