#include "torch/device/selection.h"

#include <atomic>
#include <mutex>

#include "targets/cpu/llvm/compiler.h"
#include "targets/cuda/gpu.h"
#include "targets/cuda/source/nvrtc.h"
#include "targets/cuda/torch/backend.h"
#include "torch/device/device.h"

namespace weft::aten {
namespace {

std::recursive_mutex choice_mutex;
/// Until then, the default follows the rank.
std::atomic<bool> has_default = false;
/// Whether there has been a storage.
std::atomic<bool> is_open = false;
/// By the program, as opposed to by default.
std::array<std::atomic<bool>, kMaxDevices> was_chosen;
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
  if (wantedTarget() == "cpu" || currentGpu() != nullptr) return std::nullopt;
  if (!targetsGpu()) return "WEFT_TARGET must be cpu or cuda, but it is '" + wantedTarget() + "'";
  const std::optional<std::string> cause = cudaObstacle();
  if (!cause) return std::nullopt;
  return "WEFT_TARGET is cuda, but " + *cause + ". Unset it to run weft on the CPU.";
}

std::string describeTarget() {
  if (!targetsGpu()) {
    const cpu::Processor& host = cpu::Processor::host();
    return c10::str("cpu: ", host.name, ", with ", 8 * host.vector_bytes, "-bit vectors");
  }
  const cuda::GpuFacts facts = cuda::describeGpu(deviceIndex());
  return c10::str("cuda: ", facts.name, " (sm_", facts.architecture, "), with NVRTC ",
                  cuda::compilerVersion());
}

c10::DeviceIndex deviceCount() { return targetsGpu() ? cudaDeviceCount() : 1; }

c10::DeviceIndex deviceIndex() {
  if (!targetsGpu()) return 0;
  if (!has_default) [[unlikely]] {
    // A launcher may set the rank after the import.
    const std::scoped_lock lock(choice_mutex);
    if (!has_default) setDefaultDevice(indexOfRank());
  }
  return static_cast<c10::DeviceIndex>(currentDevice());
}

c10::DeviceIndex checkedIndex(c10::DeviceIndex index) {
  if (index < 0 || index == deviceIndex()) return deviceIndex();
  const int wanted = +index;
  if (!targetsGpu()) {
    TORCH_CHECK(wanted == other_index, "there is no device weft:", wanted,
                "; the only one is weft:0");
    return 0;
  }
  if (index < deviceCount()) return index;
  requireTarget();
  TORCH_CHECK(false, "there is no device weft:", wanted, "; PyTorch sees ", +deviceCount(),
              " GPUs");
}

void selectDevice(c10::DeviceIndex index) {
  const c10::DeviceIndex checked = checkedIndex(index);
  if (!targetsGpu() || index < 0) return;
  was_chosen.at(checked) = true;
  chooseDevice(checked);
  const std::scoped_lock lock(choice_mutex);
  if (is_open) return;
  setDefaultDevice(checked);
  has_default = true;
}

c10::DeviceIndex enterDevice(c10::DeviceIndex index) {
  const c10::DeviceIndex previous = deviceIndex();
  if (const c10::DeviceIndex checked = checkedIndex(index); checked != previous) {
    was_chosen.at(checked) = true;
    chooseDevice(checked);
  }
  return previous;
}

void restoreDevice(c10::DeviceIndex index) noexcept {
  if (!targetsGpu() || index < 0 || index == deviceIndex()) return;
  // A guard around the first storage must not lead back to a default that this has replaced.
  chooseDevice(was_chosen[index] ? index : kDefaultDevice);
}

void addDeviceName(int index) { other_index = index; }

void openDevice() {
  const c10::DeviceIndex index = deviceIndex();
  const auto is_usable = [&] { return is_open && (!targetsGpu() || gpuOf(index) != nullptr); };
  if (is_usable()) [[likely]] {
    return;
  }
  const std::scoped_lock lock(choice_mutex);
  if (is_usable()) return;
  requireTarget();
  if (targetsGpu()) {
    startCuda();
    // Never destroyed, because tensors may outlive static destructors.
    addGpu(index, *new cuda::Gpu(index, allocateOnGpu));
    was_chosen.at(index) = true;
    closeAtExit();
  }
  if (!has_default) setDefaultDevice(index);
  has_default = true;
  is_open = true;
}

void closeAtExit() {
  const auto close = [](int status, void* /*argument*/) {
    setInterpreter({});
    // The C library goes on with the other handlers, under the new status.
    if (runtime().close() && status == 0) std::exit(EXIT_FAILURE);  // NOLINT(concurrency-mt-unsafe)
  };
  on_exit(close, nullptr);
}

c10::Device libraryDevice() {
  return targetsGpu() ? c10::Device(at::kCUDA, deviceIndex()) : c10::Device(at::kCPU);
}

}  // namespace weft::aten
