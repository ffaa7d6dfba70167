#pragma once

#include <c10/core/CachingDeviceAllocator.h>

// What PyTorch is told about the device's memory: its statistics, and the profiler's events. They
// follow blocks and not tensors, since most tensors never reach memory.

namespace weft::aten {

void startMemoryAccounts();

// For these an index of -1 is the current device, and a bad one throws.
c10::CachingDeviceAllocator::DeviceStats memoryStats(c10::DeviceIndex index);
std::pair<size_t, size_t> freeAndTotalMemory(c10::DeviceIndex index);
void resetPeakMemoryStats(c10::DeviceIndex index);
void resetAccumulatedMemoryStats(c10::DeviceIndex index);

}  // namespace weft::aten
