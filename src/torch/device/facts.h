#pragma once

#include <c10/core/Device.h>

#include <string>

// What programs ask about a device. An index of -1 is the current one, and a bad one throws.

namespace weft::aten {

struct DeviceFacts {
  std::string name;
  /// A GPU's multiprocessors, or the threads that the CPU works with.
  int processors = 0;
  /// As in sm_90. The CPU's is 0.
  int architecture = 0;
};

struct MemoryFacts {
  int64_t free = 0;
  int64_t total = 0;
};

DeviceFacts deviceFacts(c10::DeviceIndex index);
MemoryFacts memoryFacts(c10::DeviceIndex index);

}  // namespace weft::aten
