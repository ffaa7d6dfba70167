#pragma once

#include "runtime/cache/kernel_cache.h"
#include "targets/cuda/gpu.h"
#include "targets/cuda/source/program.h"

namespace weft::cuda {

KernelCache::Code requestCode(KernelCache& cache, const Gpu& gpu, const Program& program);
/// The kernel that copies a buffer.
KernelCache::Code requestCopier(KernelCache& cache, const Gpu& gpu);

}  // namespace weft::cuda
