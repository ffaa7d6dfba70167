#pragma once

#include <ATen/SDPBackend.h>
#include <ATen/core/Tensor.h>

#include <optional>

namespace weft::aten {

/// The path of attention under an `sdpa_kernel` that was written for CUDA, and that the CPU's rule
/// would refuse or take to forbid fusing. Any of CUDA's fused back ends stands for the device's
/// fused operator, and what that cannot do takes the unfused path. Empty if the CPU's rule serves.
std::optional<at::SDPBackend> choiceAsOnCuda(const at::Tensor& query, const at::Tensor& key,
                                             const at::Tensor& value,
                                             const std::optional<at::Tensor>& mask, double dropout,
                                             bool grouped);

}  // namespace weft::aten
