#pragma once

#include <ATen/core/Tensor.h>

namespace weft::emulator {

c10::Allocator& gpuAllocator();
/// Counts work that is not on the default stream.
void noteStream();
void registerKernels();

}  // namespace weft::emulator
