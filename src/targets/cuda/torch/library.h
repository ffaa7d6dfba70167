#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace weft::aten {

/// Calls an operator's CUDA kernel and nothing above it. If there is none, or none for these types,
/// or the generator is the host's, the CPU's kernel runs on copies, and the metrics say so. `stack`
/// holds just the arguments.
void callOnGpu(const c10::OperatorHandle& op, torch::jit::Stack& stack);
/// The same for a call with sparse tensors, whose kernel the dispatcher has to find.
void callSparseOnGpu(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace weft::aten
