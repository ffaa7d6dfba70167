#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace weft::aten {

/// Some of PyTorch's CUDA kernels assert on bad data, which kills the context. Before a library
/// call of one, this records checks that fail first. Returns whether there are any.
bool checkDataFor(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

}  // namespace weft::aten
