#pragma once

#include <ATen/core/Generator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/StreamGuard.h>

#include "runtime/memory/pool.h"

// PyTorch's CUDA backend. It is reached through interfaces that every build has, so that one weft
// serves a CPU build and a CUDA build alike.

namespace weft::aten {

bool isCudaBuilt();
/// Starts no context.
c10::DeviceIndex cudaDeviceCount();
void startCuda();

c10::DeviceAllocator& cudaAllocator();
Memory allocateOnGpu(int64_t bytes);
at::Generator cudaGenerator(uint64_t seed);

/// While it exists, PyTorch's CUDA work on this thread is in order with the device's, which all
/// goes to the default stream of its GPU. On the CPU target it does nothing.
class OnDeviceStream {
 public:
  OnDeviceStream();

 private:
  c10::OptionalStreamGuard guard_;
};

/// `target.copy_(source)`, where one is a library tensor and the other is the program's own CUDA
/// tensor. The copy falls in order on the program's current stream too.
void copyAcrossStreams(const at::Tensor& target, const at::Tensor& source, c10::Device programs);

}  // namespace weft::aten
