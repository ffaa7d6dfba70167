#pragma once

// Weft for libtorch programs. Use `find_package(weft)`, and link `weft::weft`.

#include <c10/core/Device.h>

namespace weft {

/// Makes "weft" PyTorch's outside device, the first time, and returns it.
c10::Device device();

/// Starts the pending work; a training loop does best to call this after each step. With `wait`,
/// returns when all work is done.
void sync(bool wait = false);

}  // namespace weft
