#include "torch/library/allocator.h"

#include <c10/core/CPUAllocator.h>
#include <pthread.h>

#include <unordered_map>

namespace weft::aten {
namespace {

/// Below this, malloc reuses memory well enough.
constexpr size_t kMinPooledBytes = size_t{64} << 10;

/// In use and kept, together. Copies beyond that are allocated as usual.
constexpr int64_t kMaxHostCopyBytes = int64_t{256} << 20;

thread_local HostPool* current_pool = nullptr;

HostPool& hostCopies() {
  static HostPool* const pool = [] {
    auto* made = new HostPool();
    made->setLimit(kMaxHostCopyBytes);
    return made;
  }();
  return *pool;
}

class LibraryAllocator final : public c10::Allocator {
 public:
  static LibraryAllocator& instance() {
    static auto* allocator = new LibraryAllocator();
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    if (bytes < kMinPooledBytes) return usual_->allocate(bytes);
    if (current_pool != &HostPool::instance()) {
      HostPool::instance().makeRoomFor(static_cast<int64_t>(bytes));
    }
    if (current_pool == nullptr) return usual_->allocate(bytes);
    Memory memory;
    try {
      memory = current_pool->allocate(static_cast<int64_t>(bytes));
    } catch (const OutOfMemory&) {
      if (current_pool != &hostCopies()) throw;
      return usual_->allocate(bytes);
    }
    void* data = memory.get();
    const std::scoped_lock lock(mutex_);
    lent_.emplace(data, std::move(memory));
    return {data, data, release, c10::kCPU};
  }

  /// oneDNN frees by address alone.
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  Memory find(const void* data) {
    const std::scoped_lock lock(mutex_);
    const auto found = lent_.find(data);
    return found == lent_.end() ? nullptr : found->second;
  }

  std::mutex& mutex() { return mutex_; }

 private:
  static void release(void* data) {
    LibraryAllocator& self = instance();
    std::unique_lock lock(self.mutex_);
    const auto loan = self.lent_.extract(data);
    lock.unlock();
    if (!loan) self.usual_->raw_deallocate(data);
  }

  c10::Allocator* usual_ = c10::GetCPUAllocator();
  std::mutex mutex_;
  std::unordered_map<const void*, Memory> lent_;
};

}  // namespace

void installLibraryAllocator() {
  c10::SetCPUAllocator(&LibraryAllocator::instance());
  const auto lock = [] {
    LibraryAllocator::instance().mutex().lock();
    hostCopies().mutex().lock();
  };
  const auto unlock = [] {
    hostCopies().mutex().unlock();
    LibraryAllocator::instance().mutex().unlock();
  };
  pthread_atfork(lock, unlock, unlock);
}

ReusingHostCopies::ReusingHostCopies() : previous_(std::exchange(current_pool, &hostCopies())) {}
ReusingHostCopies::~ReusingHostCopies() { current_pool = previous_; }
void ReusingHostCopies::emptyCache() { hostCopies().emptyCache(); }

void poolThisThreadsAllocations() { current_pool = &HostPool::instance(); }

Memory pooledMemory(const void* data) { return LibraryAllocator::instance().find(data); }

}  // namespace weft::aten
