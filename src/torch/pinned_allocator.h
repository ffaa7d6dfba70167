#pragma once

#include <c10/core/Allocator.h>

namespace weft::aten {

/// Any host memory is as good as pinned. This only remembers which was asked for as such, so that
/// `is_pinned` holds after `pin_memory` and for nothing else.
c10::Allocator& pinnedAllocator();
bool isPinned(const void* data);

}  // namespace weft::aten
