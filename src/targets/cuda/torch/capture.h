#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

// What makes a call of PyTorch's CUDA kernel fit to be part of a CUDA graph. See `LibraryCall`.

namespace weft::cuda {

/// `arguments` are library tensors, on `inputs` or else on the storages of results.
std::string signatureOfCall(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                            c10::ArrayRef<c10::Storage> inputs);

/// Runs `call` with a raw CUDA stream as the current one.
bool allocatesNothingOn(void* stream, c10::function_ref<void()> call);

}  // namespace weft::cuda
