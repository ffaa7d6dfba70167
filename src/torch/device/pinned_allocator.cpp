#include "torch/device/pinned_allocator.h"

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>

#include <map>
#include <mutex>

#include "torch/device/selection.h"
#include "torch/library/allocator.h"

namespace weft::aten {
namespace {

class PinnedAllocator final : public at::HostAllocator {
 public:
  static PinnedAllocator& instance() {
    static auto* allocator = new PinnedAllocator();
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    const std::scoped_lock lock(mutex_);
    if (data != nullptr) sizes_.emplace(reinterpret_cast<uintptr_t>(data), bytes);
    stats_.active_bytes.increase(bytes);
    stats_.allocated_bytes.increase(bytes);
    return {data, data, release, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  /// A copy has read its source by the time that it returns, so there is nothing to wait for.
  bool record_event(void* data, void* /*context*/, c10::Stream /*stream*/) override {
    return holds(data);
  }
  void empty_cache() override { ReusingHostCopies::emptyCache(); }

  at::HostStats get_stats() override {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }
  void reset_accumulated_stats() override {
    const std::scoped_lock lock(mutex_);
    stats_.active_bytes.reset_accumulated();
    stats_.allocated_bytes.reset_accumulated();
  }
  void reset_peak_stats() override {
    const std::scoped_lock lock(mutex_);
    stats_.active_bytes.reset_peak();
    stats_.allocated_bytes.reset_peak();
  }

  bool holds(const void* data) {
    const auto address = reinterpret_cast<uintptr_t>(data);
    const std::scoped_lock lock(mutex_);
    const auto block = sizes_.lower_bound(address);
    return block != sizes_.end() && address - block->first < block->second;
  }

 private:
  /// A DataLoader forks its workers while another's thread may be pinning.
  PinnedAllocator() {
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
  }

  static void release(void* data) {
    PinnedAllocator& self = instance();
    const std::scoped_lock lock(self.mutex_);
    if (const auto block = self.sizes_.extract(reinterpret_cast<uintptr_t>(data))) {
      self.stats_.active_bytes.decrease(block.mapped());
      self.stats_.allocated_bytes.decrease(block.mapped());
    }
    c10::free_cpu(data);
  }

  std::mutex mutex_;
  /// By address, from the highest down.
  std::map<uintptr_t, size_t, std::greater<>> sizes_;
  at::HostStats stats_;
};

}  // namespace

void installPinnedAllocator() {
  at::HostAllocator* own =
      isLibraryOnHost() ? nullptr : at::getHostAllocator(library().device_type);
  at::setHostAllocator(c10::kPrivateUse1, own != nullptr ? own : &PinnedAllocator::instance());
}

c10::Allocator& pinnedAllocator() {
  if (isLibraryOnHost()) return PinnedAllocator::instance();
  openDevice();
  return *libraryHooks().getPinnedMemoryAllocator();
}

bool isPinned(const void* data) {
  return !isLibraryOnHost() ? libraryHooks().isPinnedPtr(data)
                            : PinnedAllocator::instance().holds(data);
}

}  // namespace weft::aten
