#include "torch/target.h"

#include <atomic>
#include <mutex>

#include "codegen/cuda/nvrtc.h"
#include "codegen/llvm/compiler.h"
#include "runtime/cuda/gpu.h"
#include "torch/cuda/backend.h"

namespace weft::aten {
namespace {

std::mutex choice_mutex;
std::atomic<c10::DeviceIndex> gpu_index = 0;
std::atomic<cuda::Gpu*> open_gpu = nullptr;
std::atomic<bool> is_open = false;
std::atomic<int> other_index = 0;

const std::string& wantedTarget() {
  static const auto* name = [] {
    const char* given = std::getenv("WEFT_TARGET");
    return new std::string(given == nullptr || *given == '\0' ? "cpu" : given);
  }();
  return *name;
}

std::optional<std::string> cudaObstacle() {
  if (!isCudaBuilt()) return "this PyTorch was built without CUDA";
  if (cudaDeviceCount() == 0) return "PyTorch sees no GPU";
  try {
    cuda::checkSupport(cuda::describeGpu(gpu_index));
    cuda::compilerVersion();
  } catch (const cuda::Unavailable& error) {
    return error.what();
  }
  return std::nullopt;
}

void requireTarget() {
  const std::optional<std::string> obstacle = targetObstacle();
  TORCH_CHECK(!obstacle, *obstacle);
}

}  // namespace

bool targetsGpu() {
  static const bool is_cuda = wantedTarget() == "cuda";
  return is_cuda;
}

std::optional<std::string> targetObstacle() {
  if (wantedTarget() == "cpu" || is_open) return std::nullopt;
  if (!targetsGpu()) return "WEFT_TARGET must be cpu or cuda, but it is '" + wantedTarget() + "'";
  const std::optional<std::string> cause = cudaObstacle();
  if (!cause) return std::nullopt;
  return "WEFT_TARGET is cuda, but " + *cause + ". Unset it to run weft on the CPU.";
}

std::string describeTarget() {
  if (!targetsGpu()) {
    const cpu::Target& host = cpu::Target::host();
    return c10::str("cpu: ", host.processor, ", with ", 8 * host.vector_bytes, "-bit vectors");
  }
  const cuda::GpuFacts facts = cuda::describeGpu(gpu_index);
  return c10::str("cuda: ", facts.name, " (sm_", facts.architecture, "), with NVRTC ",
                  cuda::compilerVersion());
}

c10::DeviceIndex deviceCount() { return targetsGpu() ? cudaDeviceCount() : 1; }

c10::DeviceIndex deviceIndex() { return gpu_index; }

void selectDevice(c10::DeviceIndex index) {
  if (index < 0 || index == gpu_index) return;
  const int wanted = +index;
  if (!targetsGpu()) {
    TORCH_CHECK(wanted == other_index, "there is no device weft:", wanted,
                "; the only one is weft:0");
    return;
  }
  requireTarget();
  TORCH_CHECK(index < deviceCount(), "there is no device weft:", wanted, "; PyTorch sees ",
              +deviceCount(), " GPUs");
  const std::scoped_lock lock(choice_mutex);
  TORCH_CHECK(!is_open || index == gpu_index, "this process uses weft:", +gpu_index.load(),
              ", and so cannot use weft:", wanted, ". Start one process for each GPU.");
  gpu_index = index;
}

void restoreDevice(c10::DeviceIndex index) noexcept {
  if (is_open || !targetsGpu() || index < 0) return;
  const std::scoped_lock lock(choice_mutex);
  if (!is_open) gpu_index = index;
}

void addDeviceName(int index) { other_index = index; }

void openTarget() {
  if (is_open) [[likely]] {
    return;
  }
  const std::scoped_lock lock(choice_mutex);
  if (is_open) return;
  requireTarget();
  if (targetsGpu()) {
    startCuda();
    // Never destroyed, because tensors may outlive static destructors.
    open_gpu = new cuda::Gpu(gpu_index, allocateOnGpu);
    MemoryPool::instance().drawFrom(*open_gpu);
  }
  is_open = true;
}

cuda::Gpu* openGpu() { return open_gpu; }

c10::Device libraryDevice() {
  return targetsGpu() ? c10::Device(at::kCUDA, gpu_index) : c10::Device(at::kCPU);
}

}  // namespace weft::aten
