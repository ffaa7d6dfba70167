#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

// The graph holds attention as the CPU's fused operator, on any target. Here that operator and its
// gradient are computed by CUDA's fused kernels.

namespace weft::aten {

/// Whether those kernels take what the CPU's takes, for this query and this mask or none.
bool suitsCudaAttention(const at::Tensor& query, const at::Tensor& mask);

/// Returns false, and does nothing, for any other operator and for arguments that do not suit.
bool callCudaAttention(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace weft::aten
