#pragma once

#include "targets/cuda/source/program.h"

namespace weft::cuda {

/// CUDA C++ that NVRTC compiles as it stands. abi.h describes its entry.
std::string sourceOf(const Program& program);

}  // namespace weft::cuda
