#pragma once

#include <ATen/detail/AcceleratorHooksInterface.h>

#include "targets/choice.h"

// Where the device computes: on which target, and on which of its devices.

namespace weft::aten {

const TargetChoice& targetChoice();
inline const Backend& backend() { return *targetChoice().backend; }
/// How many callers are exporting.
extern std::atomic<int> export_count;
const Capabilities& capabilitiesOfCaller();
/// The target's, unless the caller is exporting.
inline const Capabilities& capabilities() {
  return export_count.load(std::memory_order_relaxed) == 0 ? backend().target->capabilities
                                                           : capabilitiesOfCaller();
}
inline const LibraryTraits& libraryTraits() { return backend().library; }
inline bool isLibraryOnHost() { return libraryTraits().device_type == c10::kCPU; }
/// For a library that is not the host's.
const at::AcceleratorHooksInterface& libraryHooks();

/// Throws if the target cannot be used.
void requireTarget();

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
/// Makes `index` mean a target's only device too, for a rank that asks for its own.
void addDeviceName(int index);

void startLibrary();
/// Comes before each storage is made. It throws if the current device cannot be used.
void openDevice();

/// The executor may be inside a library whose statics are about to be destroyed. Exit handlers run
/// last to first, so this is called again after each such library has started.
void closeAtExit();

/// PyTorch's own name for where the current device's memory is, and so where library calls run.
c10::Device libraryDevice();
/// That of the current device, which must have had a storage.
inline MemoryPool& deviceMemory() { return backend().target->memory(currentDevice()); }

}  // namespace weft::aten
