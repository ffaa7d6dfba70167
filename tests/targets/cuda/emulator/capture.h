#pragma once

#include <functional>

namespace weft::emulator {

/// For the kernels of PyTorch's CUDA backend: adds a node to a stream that is being captured.
void captureWork(void* stream, std::function<void()> work);

}  // namespace weft::emulator
