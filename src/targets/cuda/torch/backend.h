#pragma once

#include "targets/backend.h"

// PyTorch's CUDA backend is reached through interfaces that every build has, so that one weft
// serves a CPU build and a CUDA build alike.

namespace weft::cuda {

std::unique_ptr<Backend> makeBackend(Host& host);

/// Why PyTorch has no GPU, if it has none. It starts no context.
std::optional<std::string> lackOfGpus();
c10::DeviceAllocator& cachingAllocator();

/// The graph holds attention as the CPU's fused operator, on any target. This computes that
/// operator, or its gradient, with CUDA's kernels. For any other, it returns false and does
/// nothing.
bool callAttention(const c10::OperatorHandle& op, torch::jit::Stack& stack);

/// `arguments` are library tensors, on `inputs` or else on the storages of results.
std::string signatureOfCall(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                            c10::ArrayRef<c10::Storage> inputs);

/// Runs `call` with a raw CUDA stream as the current one.
bool allocatesNothingOn(void* stream, c10::function_ref<void()> call);

}  // namespace weft::cuda
