#include "runtime/host_pool.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>

#include "ir/dim.h"
#include "runtime/memory_observer.h"

namespace weft {
namespace {

constexpr int64_t kAlignment = 64;
/// From this size on, blocks are mapped directly, so that freeing one returns it to the system.
constexpr int64_t kMappedSize = int64_t{256} << 10;
constexpr int64_t kPageSize = 4096;
constexpr int64_t kMinCacheLimit = int64_t{64} << 20;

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

int64_t HostPool::machineMemory() {
  struct sysinfo machine{};
  sysinfo(&machine);
  return static_cast<int64_t>((machine.totalram + machine.totalswap) * machine.mem_unit);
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

bool HostPool::canSpare(int64_t bytes) const {
  const std::scoped_lock lock(mutex_);
  return usage_.in_use + bytes <= limit_ / 2;
}

void HostPool::dropSpares(std::unique_lock<std::mutex>& lock) {
  auto dropped = std::exchange(spares_, {});
  // Freeing them takes the lock.
  lock.unlock();
  dropped.clear();
  lock.lock();
}

std::byte* HostPool::take(int64_t size) {
  std::unique_lock lock(mutex_);
  if (!spares_.empty() && usage_.in_use + size > limit_ / 4 * 3) dropSpares(lock);
  std::byte* block = nullptr;
  if (std::vector<std::byte*>& blocks = free_[size]; !blocks.empty()) {
    block = blocks.back();
    blocks.pop_back();
    usage_.cached -= size;
  } else {
    const int64_t needed = usage_.in_use + size;
    const int64_t peak = std::max(usage_.peak, needed);
    shrinkCacheTo(std::min(peak + std::max(peak / 2, kMinCacheLimit), limit_) - needed);
    if (needed <= limit_) block = systemAllocate(size, usage_.fresh_blocks);
    if (block == nullptr) {
      if (out_of_memory_handler_ != nullptr) out_of_memory_handler_({size, usage_.in_use, limit_});
      throw OutOfMemory(size, usage_.in_use, limit_);
    }
    ++usage_.fresh_blocks;
  }
  addInUse(size);
  tellMemoryObserver({*this, block, size, usage_});
  return block;
}

Memory HostPool::allocate(int64_t bytes) {
  const int64_t size = sizeClass(bytes);
  return {take(size), [this, size](std::byte* block) {
            const std::scoped_lock lock(mutex_);
            free_[size].push_back(block);
            usage_.in_use -= size;
            usage_.cached += size;
            tellMemoryObserver({*this, block, -size, usage_});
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

void HostPool::emptyCache() {
  std::unique_lock lock(mutex_);
  dropSpares(lock);
  shrinkCacheTo(0);
}

Spare::Spare(const Memory& memory) : memory_(memory) {
  HostPool& pool = HostPool::instance();
  const std::scoped_lock lock(pool.mutex_);
  pool.spares_.emplace(memory.get(), memory);
}

Spare::~Spare() {
  // Held here, so that it is freed after the lock.
  const Memory memory = get();
  HostPool& pool = HostPool::instance();
  const std::scoped_lock lock(pool.mutex_);
  pool.spares_.erase(memory.get());
}

}  // namespace weft
