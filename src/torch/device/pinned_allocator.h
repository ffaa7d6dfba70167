#pragma once

#include <c10/core/Allocator.h>

// Pinned memory. It is the library's, unless that is the host. Then any host memory is as good, and
// this only remembers which was asked for as such, so that `is_pinned` holds for nothing else.

namespace weft::aten {

/// Makes it the host allocator of `torch.accelerator`, which takes one for granted.
void installPinnedAllocator();
c10::Allocator& pinnedAllocator();
bool isPinned(const void* data);

}  // namespace weft::aten
