// Gives a CPU build of PyTorch two CUDA devices, on the emulated GPU's memory. It has to be loaded
// before PyTorch first asks about CUDA.

#include "backend.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "../memory.h"
#include "pinned.h"

namespace weft::emulator {
namespace {

thread_local c10::DeviceIndex current_device = 0;
thread_local std::array<c10::StreamId, kGpuCount> current_streams{};
std::atomic<int64_t> stray_work = 0;
std::atomic<int64_t> stream_waits = 0;

c10::Device resolved(c10::Device device) {
  return {at::kCUDA, device.has_index() ? device.index() : current_device};
}

class GpuAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    noteStream();
    ++allocations_;
    void* block = bytes == 0 ? nullptr : allocateBlock(current_device, bytes);
    TORCH_CHECK_WITH(OutOfMemoryError, block != nullptr || bytes == 0, "CUDA out of memory");
    const c10::Device place = resolved(at::kCUDA);
    const auto report = [=](int64_t sign) {
      c10::reportMemoryUsageToProfiler(block, sign * static_cast<int64_t>(bytes), 0, 0, place);
    };
    report(1);
    const auto release = [=](void* /*block*/) {
      report(-1);
      freeBlock(block);
    };
    return c10::InefficientStdFunctionContext::makeDataPtr(block, release, place);
  }

  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override {
    TORCH_CHECK(false, "the emulator does not copy storages");
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t /*pool*/) override { ++releases_; }
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}
  void resetAccumulatedStats(c10::DeviceIndex /*index*/) override {}
  void resetPeakStats(c10::DeviceIndex /*index*/) override {}

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    return {kGpuBytes - reservedBytes(index), kGpuBytes};
  }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    c10::CachingDeviceAllocator::DeviceStats stats;
    stats.reserved_bytes[0].current = reservedBytes(index);
    stats.allocation[0].allocated = allocations_;
    stats.num_device_free = releases_;
    return stats;
  }

 private:
  std::atomic<int64_t> allocations_ = 0;
  std::atomic<int64_t> releases_ = 0;
};

class Guard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return at::kCUDA; }
  c10::DeviceIndex deviceCount() const noexcept override { return kGpuCount; }
  c10::Device getDevice() const override { return resolved(at::kCUDA); }
  void setDevice(c10::Device device) const override { current_device = resolved(device).index(); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    current_device = device.index();
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {at::kCUDA, std::exchange(current_device, resolved(device).index())};
  }

  c10::Stream getStream(c10::Device device) const override {
    const c10::Device place = resolved(device);
    return c10::Stream(c10::Stream::UNSAFE, place, current_streams.at(place.index()));
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream previous = getStream(stream.device());
    current_streams.at(stream.device_index()) = stream.id();
    return previous;
  }
  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override { ++stream_waits; }
};

/// The CPU's kernels, which play CUDA's, get a copy with its seed.
struct GpuGenerator final : at::CPUGeneratorImpl {
  GpuGenerator() { device_ = resolved(at::kCUDA); }
};

struct CUDAHooks final : at::CUDAHooksInterface {
  explicit CUDAHooks(at::CUDAHooksArgs /*arguments*/) {}

  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return kGpuCount; }
  c10::Allocator* getCUDADeviceAllocator() const override { return &gpuAllocator(); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinningAllocator(); }
  bool isPinnedPtr(const void* data) const override { return isPinned(data); }
  at::Generator getNewGenerator(c10::DeviceIndex /*index*/) const override {
    return at::make_generator<GpuGenerator>();
  }
};

using at::CUDAHooksRegistry;
using at::RegistererCUDAHooksRegistry;
REGISTER_CUDA_HOOKS(CUDAHooks)

}  // namespace

c10::Allocator& gpuAllocator() {
  static auto* allocator = new GpuAllocator();
  return *allocator;
}

void* capturedStream() {
  constexpr c10::StreamId kLowestAddress = 1 << 16;
  const c10::StreamId id = current_streams.at(current_device);
  return id < kLowestAddress ? nullptr : reinterpret_cast<void*>(id);
}

void noteStream() {
  if (current_streams.at(current_device) != 0 && capturedStream() == nullptr) ++stray_work;
}

// For Python, through ctypes.
#pragma GCC visibility push(default)
extern "C" {

/// After `import torch`, which gives a CPU build a CUDA guard that does nothing.
void install() {
  c10::impl::registerDeviceGuard(at::kCUDA, new Guard());
  registerKernels();
}

void use_stream(c10::StreamId stream) { current_streams.at(current_device) = stream; }
void host_register(const void* data, size_t bytes) { pin(data, bytes); }
int64_t count_stray_work() { return stray_work; }
int64_t count_stream_waits() { return stream_waits; }
}
#pragma GCC visibility pop

}  // namespace weft::emulator
