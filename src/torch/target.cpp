#include "torch/target.h"

#include <atomic>
#include <mutex>

#include "codegen/cuda/nvrtc.h"
#include "codegen/llvm/compiler.h"
#include "runtime/cuda/gpu.h"
#include "torch/cuda/backend.h"
#include "torch/device.h"

namespace weft::aten {
namespace {

std::mutex choice_mutex;
/// Negative until the program has chosen, or the target is open.
std::atomic<c10::DeviceIndex> chosen_index = -1;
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
    cuda::checkSupport(cuda::describeGpu(deviceIndex()));
    cuda::compilerVersion();
  } catch (const cuda::Unavailable& error) {
    return error.what();
  }
  return std::nullopt;
}

/// The ranks of one machine take its GPUs in turn.
c10::DeviceIndex indexOfRank() {
  const char* given = std::getenv("LOCAL_RANK");
  const long rank = given == nullptr ? 0 : std::strtol(given, nullptr, 10);
  return static_cast<c10::DeviceIndex>(rank <= 0 ? 0 : rank % std::max(+cudaDeviceCount(), 1));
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
  const cuda::GpuFacts facts = cuda::describeGpu(deviceIndex());
  return c10::str("cuda: ", facts.name, " (sm_", facts.architecture, "), with NVRTC ",
                  cuda::compilerVersion());
}

c10::DeviceIndex deviceCount() { return targetsGpu() ? cudaDeviceCount() : 1; }

c10::DeviceIndex deviceIndex() {
  if (const c10::DeviceIndex chosen = chosen_index; chosen >= 0) return chosen;
  return targetsGpu() ? indexOfRank() : 0;
}

void selectDevice(c10::DeviceIndex index) {
  if (index < 0 || index == deviceIndex()) return;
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
  TORCH_CHECK(!is_open || index == deviceIndex(), "this process uses weft:", +deviceIndex(),
              ", and so cannot use weft:", wanted, ". Start one process for each GPU.");
  chosen_index = index;
}

void restoreDevice(c10::DeviceIndex index) noexcept {
  if (is_open || !targetsGpu() || index < 0) return;
  const std::scoped_lock lock(choice_mutex);
  if (!is_open) chosen_index = index;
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
    open_gpu = new cuda::Gpu(deviceIndex(), allocateOnGpu);
    MemoryPool::instance().drawFrom(*open_gpu);
    drainAtExit();
  }
  chosen_index = deviceIndex();
  is_open = true;
}

void drainAtExit() {
  std::atexit([] {
    setInterpreter({});
    runtime().drain();
  });
}

cuda::Gpu* openGpu() { return open_gpu; }

c10::Device libraryDevice() {
  return targetsGpu() ? c10::Device(at::kCUDA, deviceIndex()) : c10::Device(at::kCPU);
}

}  // namespace weft::aten
