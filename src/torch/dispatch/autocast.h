#pragma once

#include <c10/core/ScalarType.h>

#include <optional>

#include "support/immovable.h"

namespace weft::aten {

/// The type that products have on this thread, if autocast is on for the device.
std::optional<c10::ScalarType> autocastType();

/// Goes around a read or a write of this thread's autocast state. PyTorch starts each thread with
/// CUDA's type. That becomes the library's, unless the program has asked for it.
class UsingAutocastState : Immovable {
 public:
  UsingAutocastState();
  ~UsingAutocastState();
};

}  // namespace weft::aten
