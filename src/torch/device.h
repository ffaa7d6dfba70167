#pragma once

#include <c10/core/Device.h>

#include <functional>

#include "runtime/runtime.h"

namespace weft::aten {

inline constexpr c10::DeviceType kDeviceType = c10::DeviceType::PrivateUse1;

inline c10::Device device() { return {kDeviceType, 0}; }
/// Throws unless `index` is the one device there is, or -1 for the current one.
void checkDeviceIndex(c10::DeviceIndex index);

Runtime& runtime();

/// Makes "weft" PyTorch's PrivateUse1 device. Calling it again does nothing.
void registerDevice();

/// Every wait goes through `wrapper`, so that an interpreter can let go of its lock.
void setWaitWrapper(void (*wrapper)(const std::function<void()>& wait));

}  // namespace weft::aten
