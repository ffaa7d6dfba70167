#include "torch/device/facts.h"

#include <ATen/Parallel.h>

#include <algorithm>
#include <fstream>

#include "runtime/memory/host_pool.h"
#include "targets/cpu/llvm/compiler.h"
#include "targets/cuda/gpu.h"
#include "targets/cuda/torch/backend.h"
#include "torch/device/selection.h"

namespace weft::aten {
namespace {

/// From a file of lines such as "name: value".
std::optional<std::string> fieldOf(const char* path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(name)) continue;
    const size_t start = line.find_first_not_of(" \t:", name.size());
    if (start != std::string::npos) return line.substr(start);
  }
  return std::nullopt;
}

c10::DeviceIndex usableIndex(c10::DeviceIndex index) {
  const std::optional<std::string> obstacle = targetObstacle();
  TORCH_CHECK(!obstacle, *obstacle);
  return checkedIndex(index);
}

}  // namespace

DeviceFacts deviceFacts(c10::DeviceIndex index) {
  index = usableIndex(index);
  if (!targetsGpu()) {
    return {fieldOf("/proc/cpuinfo", "model name").value_or(cpu::Processor::host().name),
            at::get_num_threads()};
  }
  const cuda::GpuFacts gpu = cuda::describeGpu(index);
  return {gpu.name, gpu.multiprocessors, gpu.architecture};
}

MemoryFacts memoryFacts(c10::DeviceIndex index) {
  index = usableIndex(index);
  if (targetsGpu()) {
    startCuda();
    const auto [free, total] = cudaAllocator().getMemoryInfo(index);
    return {static_cast<int64_t>(free), static_cast<int64_t>(total)};
  }
  const MemoryPool::Usage usage = HostPool::instance().usage();
  const int64_t total = HostPool::instance().limit();
  int64_t free = HostPool::instance().room();
  // The rest of the machine shares this memory.
  if (const std::optional<std::string> kibibytes = fieldOf("/proc/meminfo", "MemAvailable"))
    free = std::min<int64_t>(free, (std::stoll(*kibibytes) << 10) + usage.cached);
  return {free, total};
}

}  // namespace weft::aten
