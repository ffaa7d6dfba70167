#pragma once

#include "runtime/run/target.h"
#include "targets/cuda/gpu.h"

namespace weft::cuda {

/// NVIDIA's GPUs. NVRTC compiles their kernels, and their memory comes from `allocate`.
std::unique_ptr<Target> makeTarget(Gpu::Allocator allocate);

}  // namespace weft::cuda
