#pragma once

#include <ATen/core/Tensor.h>

namespace weft::emulator {

c10::Allocator& gpuAllocator();
/// Counts work that is not on the default stream.
void noteStream();
/// The current stream, if it is one of the driver's: those exist only to be captured.
void* capturedStream();
void registerKernels();

}  // namespace weft::emulator
