#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <string>

#include "runtime/host.h"

// Where the device computes: on the CPU, or on one GPU. WEFT_TARGET decides, and is read once.

namespace weft::aten {

bool targetsGpu();
/// Why the target cannot be used, if it cannot. Asking opens no GPU.
std::optional<std::string> targetObstacle();
/// Such as "cuda: NVIDIA A100 (sm_80), with NVRTC 13.0". For a target that can be used.
std::string describeTarget();

/// The devices that a process could choose from.
c10::DeviceIndex deviceCount();
c10::DeviceIndex deviceIndex();
/// Makes `index` the device, or throws if it cannot be; -1 stands for the current one. The choice
/// of a GPU is final once the target is open.
void selectDevice(c10::DeviceIndex index);
/// For the end of a guard: goes back to `index`, unless the choice has become final.
void restoreDevice(c10::DeviceIndex index) noexcept;
/// Makes `index` mean the CPU's one device too, for a rank that asks for its own.
void addDeviceName(int index);

/// Comes before each storage is made. It throws if the target cannot be used.
void openTarget();
/// Null for the CPU, and until the target is open.
cuda::Gpu* openGpu();

/// The executor may be inside a library whose statics are about to be destroyed. Exit handlers run
/// last to first, so this is called again after each such library has started.
void drainAtExit();

/// PyTorch's own name for where the device's memory is, and so where library calls run.
c10::Device libraryDevice();

}  // namespace weft::aten
