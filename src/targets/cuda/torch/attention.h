#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace weft::cuda {

/// The graph holds attention as the CPU's fused operator, on any target. This computes that
/// operator, or its gradient, with CUDA's kernels. For any other, it returns false and does
/// nothing.
bool callAttention(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace weft::cuda
