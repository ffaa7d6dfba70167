#pragma once

#include "runtime/cache/kernel_cache.h"
#include "runtime/memory/host_pool.h"
#include "targets/cpu/llvm/compiler.h"

namespace weft::cpu {

KernelCache::Code requestCode(KernelCache& cache, const Kernel& kernel);
KernelCache::Code requestCode(KernelCache& cache, const Tile& tile);
KernelCache::Code requestCode(KernelCache& cache, const ThinTile& tile);

}  // namespace weft::cpu
