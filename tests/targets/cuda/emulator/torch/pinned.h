#pragma once

#include <ATen/core/Tensor.h>

namespace weft::emulator {

c10::Allocator& pinningAllocator();
/// Pins memory that the program already has, as cudaHostRegister does.
void pin(const void* data, size_t bytes);
bool isPinned(const void* data);

/// Starts a copy that the host does not wait for, if a GPU would read `source` by itself: from
/// pinned memory, with nothing to convert.
bool startUpload(const at::Tensor& target, const at::Tensor& source);

}  // namespace weft::emulator
