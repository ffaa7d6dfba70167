#include "runtime/memory/host_pool.h"

#include <sys/mman.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>

#include "support/ints.h"
#include "support/system_memory.h"

namespace weft {
namespace {

constexpr int64_t kAlignment = 64;
/// From this size on, blocks are mapped directly, so that freeing one returns it to the system.
constexpr int64_t kMappedSize = int64_t{256} << 10;
constexpr int64_t kPageSize = 4096;
constexpr int64_t kMinCacheLimit = int64_t{64} << 20;
/// Left to the rest of the process. LLVM and OpenMP abort if they cannot allocate.
constexpr int64_t kSystemReserve = int64_t{24} << 20;
/// Asking the system for its room costs less than touching this much fresh memory does.
constexpr int64_t kUnaskedBytes = int64_t{1} << 20;

/// Eight sizes to each power of two, so that similar requests share blocks.
int64_t sizeClass(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  const int64_t unit = std::max(step, kAlignment);
  return std::max(ceilDiv(bytes, unit) * unit, kAlignment);
}

/// Mapped blocks start at different places within a page. If they did not, a kernel's loads and
/// stores would share their low address bits, which the processor mistakes for a dependence.
std::byte* systemAllocate(int64_t size, int64_t serial) {
  if (size < kMappedSize) return static_cast<std::byte*>(std::aligned_alloc(kAlignment, size));
  void* block =
      mmap(nullptr, size + kPageSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return nullptr;
  madvise(block, size + kPageSize, MADV_HUGEPAGE);
  constexpr int64_t kStagger = 23 * kAlignment;
  return static_cast<std::byte*>(block) + (serial * kStagger % kPageSize);
}

void systemFree(std::byte* block, int64_t size) {
  if (size < kMappedSize) {
    std::free(block);
  } else {
    munmap(block - (reinterpret_cast<uintptr_t>(block) % kPageSize), size + kPageSize);
  }
}

}  // namespace

OutOfMemory::OutOfMemory(int64_t wanted, int64_t in_use, int64_t limit)
    : std::runtime_error("weft is out of memory: tried to allocate " + std::to_string(wanted) +
                         " bytes, with " + std::to_string(in_use) + " in use and a limit of " +
                         std::to_string(limit)) {}

HostPool::HostPool() : system_(std::make_unique<SystemMemory>()) {}

HostPool::~HostPool() { shrinkCacheTo(0); }

int64_t HostPool::ceiling() const {
  if (system_total_ == 0) system_total_ = system_->total();
  return std::min(limit_, system_total_);
}

bool HostPool::systemHasRoomFor(int64_t bytes) const {
  system_total_ = system_->total();
  return system_->room(bytes + kSystemReserve) == bytes + kSystemReserve;
}

int64_t HostPool::limit() const {
  const std::scoped_lock lock(mutex_);
  system_total_ = system_->total();
  return ceiling();
}

int64_t HostPool::room() const {
  const int64_t most = limit();
  const std::scoped_lock lock(mutex_);
  const int64_t in_system = system_->room(most) - kSystemReserve + usage_.cached;
  return std::max<int64_t>(std::min(most - usage_.in_use, in_system), 0);
}

void HostPool::setLimit(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  limit_ = bytes;
  shrinkCacheTo(limit_ - usage_.in_use);
}

HostPool& HostPool::instance() {
  // Never destroyed, because tensors may outlive static destructors.
  static auto* pool = new HostPool();
  return *pool;
}

bool HostPool::hasRoomFor(int64_t bytes) {
  // Sizes are rounded up by as much as this.
  bytes += bytes / 8;
  std::unique_lock lock(mutex_);
  const auto fits = [&] {
    const int64_t fresh = bytes - usage_.cached;
    return (fresh < kUnaskedBytes || systemHasRoomFor(fresh)) && usage_.in_use + bytes <= ceiling();
  };
  if (fits()) return true;
  evictAll(lock);
  return fits();
}

bool HostPool::canKeep(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const int64_t needed = usage_.in_use + bytes;
  return needed <= ceiling() / 2 && systemHasRoomFor(needed + bytes - usage_.cached);
}

void HostPool::makeRoomFor(int64_t bytes) {
  if (bytes < kUnaskedBytes) return;
  std::unique_lock lock(mutex_);
  if ((usage_.cached == 0 && evictables_.empty()) || systemHasRoomFor(bytes)) return;
  lock.unlock();
  emptyCache();
}

void HostPool::evictAll(std::unique_lock<std::mutex>& lock) {
  auto dropped = std::exchange(evictables_, {});
  // Freeing them takes the lock.
  lock.unlock();
  dropped.clear();
  lock.lock();
}

/// Null if a limit is in the way.
std::byte* HostPool::takeFresh(int64_t size) {
  const int64_t needed = usage_.in_use + size;
  const int64_t peak = std::max(usage_.peak, needed);
  shrinkCacheTo(std::min(peak + std::max(peak / 2, kMinCacheLimit), ceiling()) - needed);
  unasked_bytes_ += size;
  const bool is_allowed =
      (unasked_bytes_ < kUnaskedBytes || systemHasRoomFor(size)) && needed <= ceiling();
  if (is_allowed && unasked_bytes_ >= kUnaskedBytes) unasked_bytes_ = 0;
  return is_allowed ? systemAllocate(size, usage_.fresh_blocks) : nullptr;
}

std::byte* HostPool::take(int64_t size) {
  std::unique_lock lock(mutex_);
  if (!evictables_.empty() && usage_.in_use + size > ceiling() / 4 * 3) evictAll(lock);
  std::byte* block = nullptr;
  if (std::vector<std::byte*>& blocks = free_[size]; !blocks.empty()) {
    block = blocks.back();
    blocks.pop_back();
    usage_.cached -= size;
  } else {
    block = takeFresh(size);
    if (block == nullptr) {
      evictAll(lock);
      shrinkCacheTo(0);
      block = Overcommit::isAllowed() ? systemAllocate(size, usage_.fresh_blocks) : takeFresh(size);
    }
    if (block == nullptr) {
      const OutOfMemory error(size, usage_.in_use, ceiling());
      if (out_of_memory_handler_ != nullptr) out_of_memory_handler_(error);
      throw error;  // NOLINT(misc-throw-by-value-catch-by-reference)
    }
    ++usage_.fresh_blocks;
  }
  addInUse(size);
  observer({*this, block, size, usage_});
  return block;
}

Memory HostPool::allocate(int64_t bytes) {
  const int64_t size = sizeClass(bytes);
  return {take(size), [this, size](std::byte* block) {
            const std::scoped_lock lock(mutex_);
            free_[size].push_back(block);
            usage_.in_use -= size;
            usage_.cached += size;
            observer({*this, block, -size, usage_});
          }};
}

void HostPool::clear(std::byte* to, int64_t bytes) { std::memset(to, 0, bytes); }

void HostPool::copy(std::byte* to, const std::byte* from, int64_t bytes) {
  std::memcpy(to, from, bytes);
}

void HostPool::download(void* to, const std::byte* from, int64_t bytes) {
  std::memcpy(to, from, bytes);
}

void HostPool::upload(std::byte* to, const void* from, int64_t bytes) {
  std::memcpy(to, from, bytes);
}

void HostPool::shrinkCacheTo(int64_t bytes) {
  for (auto entry = free_.rbegin(); entry != free_.rend() && usage_.cached > bytes; ++entry) {
    auto& [size, blocks] = *entry;
    for (; !blocks.empty() && usage_.cached > bytes; blocks.pop_back()) {
      systemFree(blocks.back(), size);
      usage_.cached -= size;
    }
  }
}

void HostPool::discard(Memory memory) {
  std::byte* const block = memory.get();
  memory.reset();
  const std::scoped_lock lock(mutex_);
  for (auto& [size, blocks] : free_) {
    if (blocks.empty() || blocks.back() != block) continue;
    blocks.pop_back();
    systemFree(block, size);
    usage_.cached -= size;
    return;
  }
}

void HostPool::emptyCache() {
  std::unique_lock lock(mutex_);
  evictAll(lock);
  shrinkCacheTo(0);
}

Evictable::Evictable(const Memory& memory) : memory_(memory) {
  HostPool& pool = HostPool::instance();
  const std::scoped_lock lock(pool.mutex_);
  pool.evictables_.emplace(memory.get(), memory);
}

Evictable::~Evictable() {
  // Held here, so that it is freed after the lock.
  const Memory memory = get();
  HostPool& pool = HostPool::instance();
  const std::scoped_lock lock(pool.mutex_);
  pool.evictables_.erase(memory.get());
}

}  // namespace weft
