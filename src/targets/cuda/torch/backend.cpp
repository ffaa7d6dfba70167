#include "targets/cuda/torch/backend.h"

#include <ATen/Context.h>
#include <c10/core/Event.h>

#include "torch/device/profiler.h"
#include "torch/device/selection.h"

namespace weft::aten {
namespace {

c10::Stream deviceStream() { return c10::Stream(c10::Stream::DEFAULT, libraryDevice()); }

void makeWait(const c10::Stream& waiter, const c10::Stream& awaited) {
  if (waiter == awaited) return;
  c10::Event event(at::kCUDA);
  event.record(awaited);
  event.block(waiter);
}

}  // namespace

bool isCudaBuilt() { return at::detail::getCUDAHooks().isBuilt(); }

c10::DeviceIndex cudaDeviceCount() { return at::detail::getCUDAHooks().deviceCount(); }

void startCuda() {
  at::globalContext().lazyInitDevice(at::kCUDA);
  // Or else `is_pinned` would not ask about memory that CUDA has pinned.
  at::globalContext().lazyInitDevice(at::kPrivateUse1);
}

c10::DeviceAllocator& cudaAllocator() {
  return dynamic_cast<c10::DeviceAllocator&>(*at::detail::getCUDAHooks().getCUDADeviceAllocator());
}

Memory allocateOnGpu(int64_t bytes) {
  const OnDeviceStream on_stream;
  // CUDA's allocator tells the profiler of the thread that calls it.
  const auto loan = borrowProfiler();
  c10::DataPtr block =
      at::detail::getCUDAHooks().getCUDADeviceAllocator()->allocate(std::max<int64_t>(bytes, 1));
  auto* data = static_cast<std::byte*>(block.get());
  return {data, [block = std::move(block)](std::byte* /*data*/) mutable {
            const auto later_loan = borrowProfiler();
            block.clear();
          }};
}

at::Generator cudaGenerator(uint64_t seed) {
  openDevice();
  at::Generator generator = at::detail::getCUDAHooks().getNewGenerator(deviceIndex());
  generator.set_current_seed(seed);
  return generator;
}

OnDeviceStream::OnDeviceStream() {
  if (targetsGpu()) guard_.reset_stream(deviceStream());
}

void copyAcrossStreams(const at::Tensor& target, const at::Tensor& source, c10::Device programs) {
  // Between two GPUs, PyTorch orders a copy with the current streams of both.
  const c10::Stream theirs = programs == libraryDevice()
                                 ? c10::impl::VirtualGuardImpl(at::kCUDA).getStream(programs)
                                 : deviceStream();
  makeWait(deviceStream(), theirs);
  const OnDeviceStream on_stream;
  target.copy_(source);
  makeWait(theirs, deviceStream());
}

}  // namespace weft::aten
