#pragma once

#include <c10/core/Device.h>

#include <optional>
#include <string>

#include "runtime/run/devices.h"

// Where the device computes: on the CPU, or on GPUs. WEFT_TARGET decides, and is read once.

namespace weft::aten {

bool targetsGpu();
/// Why the target cannot be used, if it cannot. Asking opens no GPU.
std::optional<std::string> targetObstacle();
/// Such as "cuda: NVIDIA A100 (sm_80), with NVRTC 13.0". For a target that can be used.
std::string describeTarget();

c10::DeviceIndex deviceCount();
/// Of the calling thread's device.
c10::DeviceIndex deviceIndex();
/// The device that `index` names, where -1 is the current one. Throws if there is none.
c10::DeviceIndex checkedIndex(c10::DeviceIndex index);
/// The program's choice for this thread. Before the first storage, it is the default for the others
/// too. With no such choice, that storage's device becomes the default.
void selectDevice(c10::DeviceIndex index);
/// For the start of a guard, which has to keep the result for its end.
c10::DeviceIndex enterDevice(c10::DeviceIndex index);
void restoreDevice(c10::DeviceIndex index) noexcept;
/// Makes `index` mean the CPU's one device too, for a rank that asks for its own.
void addDeviceName(int index);

/// Comes before each storage is made. It throws if the current device cannot be used.
void openDevice();

/// The executor may be inside a library whose statics are about to be destroyed. Exit handlers run
/// last to first, so this is called again after each such library has started.
void closeAtExit();

/// PyTorch's own name for where the current device's memory is, and so where library calls run.
c10::Device libraryDevice();

}  // namespace weft::aten
