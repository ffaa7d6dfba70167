#pragma once

#include "targets/backend.h"

// PyTorch's CUDA backend is reached through interfaces that every build has, so that one weft
// serves a CPU build and a CUDA build alike.

namespace weft::cuda {

std::unique_ptr<Backend> makeBackend(Host& host);

/// Why PyTorch has no GPU, if it has none. It starts no context.
std::optional<std::string> lackOfGpus();
c10::DeviceAllocator& cachingAllocator();

}  // namespace weft::cuda
