#pragma once

#include <vector>

// The devices of a process are its GPUs, by their numbers, or else the CPU alone, as number 0. Each
// thread has a current one: its new storages are there, and its work runs there.

namespace weft {

namespace cuda {
class Gpu;
}

/// All that an 8-bit index can name.
inline constexpr int kMaxDevices = 128;
/// As a thread's choice, it stands for whatever the process's default is.
inline constexpr int kDefaultDevice = -1;

int currentDevice();
/// Returns the calling thread's previous choice.
int chooseDevice(int device);
void setDefaultDevice(int device);

/// The calling thread's choice, for as long as it exists.
class OnDevice {
 public:
  explicit OnDevice(int device) : previous_(chooseDevice(device)) {}
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() { chooseDevice(previous_); }

 private:
  int previous_;
};

/// Comes before the first storage on `device`. A GPU stays open until the process ends.
void addGpu(int device, cuda::Gpu& gpu);
/// Null for the CPU, and for a GPU that is not open.
cuda::Gpu* gpuOf(int device);
inline cuda::Gpu* currentGpu() { return gpuOf(currentDevice()); }
std::vector<cuda::Gpu*> openGpus();

}  // namespace weft
