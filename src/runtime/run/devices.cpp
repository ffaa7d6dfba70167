#include "runtime/run/devices.h"

#include <array>
#include <atomic>
#include <utility>

namespace weft {
namespace {

thread_local int chosen_device = kDefaultDevice;
std::atomic<int> default_device = 0;
std::array<std::atomic<cuda::Gpu*>, kMaxDevices> gpus;

}  // namespace

int currentDevice() { return chosen_device == kDefaultDevice ? +default_device : chosen_device; }

int chooseDevice(int device) { return std::exchange(chosen_device, device); }

void setDefaultDevice(int device) { default_device = device; }

void addGpu(int device, cuda::Gpu& gpu) { gpus.at(device) = &gpu; }

cuda::Gpu* gpuOf(int device) { return gpus.at(device); }

std::vector<cuda::Gpu*> openGpus() {
  std::vector<cuda::Gpu*> open;
  for (cuda::Gpu* gpu : gpus) {
    if (gpu != nullptr) open.push_back(gpu);
  }
  return open;
}

}  // namespace weft
