#include "targets/cpu/code.h"

#include "support/debug.h"

namespace weft::cpu {
namespace {

KernelCache::Code requestMicrokernel(KernelCache& cache, const auto& tile,
                                     const std::string& more = {}) {
  return cache.request("tile " + toString(tile) + more, [&] {
    return KernelSource{"a microkernel", "it is the first of " + toString(tile),
                        [tile] { return objectOf(tile); }, load};
  });
}

}  // namespace

KernelCache::Code requestCode(KernelCache& cache, const Kernel& kernel) {
  return cache.request("loop nest " + kernel.key(), [&] {
    const auto compile = [kernel] {
      if (isDebugging(DebugLevel::Code)) debugPrint(toString(kernel));
      return objectOf(kernel);
    };
    return KernelSource{"a kernel", kernel, compile, load};
  });
}

KernelCache::Code requestCode(KernelCache& cache, const Tile& tile) {
  if (!tile.epilogue) return requestMicrokernel(cache, tile);
  return requestMicrokernel(
      cache, tile, ' ' + std::to_string(tile.epilogue->sums) + ' ' + tile.epilogue->kernel.key());
}

KernelCache::Code requestCode(KernelCache& cache, const ThinTile& tile) {
  return requestMicrokernel(cache, tile);
}

}  // namespace weft::cpu
