#pragma once

#include <string>

#include "support/shared_library.h"

// NVIDIA's run-time compiler, which PyTorch's CUDA build has loaded. It needs no GPU.

namespace weft::cuda {

/// Such as "13.0". Throws Unavailable if there is no compiler that will do.
std::string compilerVersion();

/// Machine code for an `architecture` such as 90. Any number of threads may call it at once.
std::string compile(const std::string& source, int architecture);

}  // namespace weft::cuda
