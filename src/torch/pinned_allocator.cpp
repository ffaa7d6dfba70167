#include "torch/pinned_allocator.h"

#include <c10/core/impl/alloc_cpu.h>
#include <pthread.h>

#include <map>
#include <mutex>

namespace weft::aten {
namespace {

class PinnedAllocator final : public c10::Allocator {
 public:
  static PinnedAllocator& instance() {
    static auto* allocator = new PinnedAllocator();
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    const std::scoped_lock lock(mutex_);
    if (data != nullptr) sizes_.emplace(reinterpret_cast<uintptr_t>(data), bytes);
    return {data, data, release, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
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
    const std::scoped_lock lock(instance().mutex_);
    instance().sizes_.erase(reinterpret_cast<uintptr_t>(data));
    c10::free_cpu(data);
  }

  std::mutex mutex_;
  /// By address, from the highest down.
  std::map<uintptr_t, size_t, std::greater<>> sizes_;
};

}  // namespace

c10::Allocator& pinnedAllocator() { return PinnedAllocator::instance(); }

bool isPinned(const void* data) { return PinnedAllocator::instance().holds(data); }

}  // namespace weft::aten
