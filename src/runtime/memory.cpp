#include "runtime/memory.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <string>
#include <utility>

#include "ir/dim.h"
#include "runtime/ownership.h"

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

bool isSoleOwner(const Memory& memory) { return hasOwners(memory, 1); }

OutOfMemory::OutOfMemory(int64_t wanted, int64_t in_use, int64_t limit)
    : std::runtime_error("weft is out of memory: tried to allocate " + std::to_string(wanted) +
                         " bytes, with " + std::to_string(in_use) + " in use and a limit of " +
                         std::to_string(limit)) {}

int64_t MemoryPool::machineMemory() {
  struct sysinfo machine{};
  sysinfo(&machine);
  return static_cast<int64_t>((machine.totalram + machine.totalswap) * machine.mem_unit);
}

void MemoryPool::setLimit(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  limit_ = bytes;
  shrinkCacheTo(limit_ - usage_.in_use);
}

MemoryPool& MemoryPool::instance() {
  // Never destroyed, because tensors may outlive static destructors.
  static auto* pool = new MemoryPool();
  return *pool;
}

bool MemoryPool::canSpare(int64_t bytes) const {
  const std::scoped_lock lock(mutex_);
  return usage_.in_use + bytes <= limit_ / 2;
}

void MemoryPool::dropSpares(std::unique_lock<std::mutex>& lock) {
  auto dropped = std::exchange(spares_, {});
  // Freeing them takes the lock.
  lock.unlock();
  dropped.clear();
  lock.lock();
}

std::byte* MemoryPool::take(int64_t size) {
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
  return block;
}

void MemoryPool::addInUse(int64_t bytes) {
  usage_.in_use += bytes;
  usage_.peak = std::max(usage_.peak, usage_.in_use);
  usage_.peak_reserved = std::max(usage_.peak_reserved, usage_.in_use + usage_.cached);
}

Memory MemoryPool::adopt(std::byte* data, int64_t bytes, std::function<void()> release) {
  return lend({data, [release = std::move(release)](std::byte* /*data*/) { release(); }}, bytes);
}

Memory MemoryPool::lend(Memory block, int64_t bytes) {
  const auto count = [this](int64_t change) {
    const std::scoped_lock lock(mutex_);
    addInUse(change);
  };
  count(bytes);
  std::byte* data = block.get();
  return {data, [this, count, bytes, block = std::move(block)](std::byte* /*data*/) mutable {
            if (remote_ != nullptr) remote_->retire(std::move(block), bytes);
            block = nullptr;
            count(-bytes);
          }};
}

Memory MemoryPool::allocate(int64_t bytes) {
  if (remote_ != nullptr) return lend(remote_->allocate(bytes), bytes);
  const int64_t size = sizeClass(bytes);
  return {take(size), [this, size](std::byte* block) {
            const std::scoped_lock lock(mutex_);
            free_[size].push_back(block);
            usage_.in_use -= size;
            usage_.cached += size;
          }};
}

Memory MemoryPool::allocateZeros(int64_t bytes) {
  Memory memory = allocate(bytes);
  if (remote_ != nullptr) {
    remote_->clear(memory.get(), bytes);
  } else {
    std::memset(memory.get(), 0, bytes);
  }
  return memory;
}

Memory MemoryPool::allocateCopy(const std::byte* original, int64_t bytes) {
  Memory memory = allocate(bytes);
  if (remote_ != nullptr) {
    remote_->copy(memory.get(), original, bytes);
  } else {
    std::memcpy(memory.get(), original, bytes);
  }
  return memory;
}

Memory MemoryPool::allocateNumber(int64_t value) {
  Memory memory = allocate(sizeof(value));
  if (remote_ != nullptr) {
    remote_->upload(memory.get(), &value, sizeof(value));
  } else {
    std::memcpy(memory.get(), &value, sizeof(value));
  }
  return memory;
}

int64_t MemoryPool::numberIn(const Memory& memory) const {
  int64_t value = 0;
  if (remote_ != nullptr) {
    remote_->download(&value, memory.get(), sizeof(value));
  } else {
    std::memcpy(&value, memory.get(), sizeof(value));
  }
  return value;
}

void MemoryPool::shrinkCacheTo(int64_t bytes) {
  for (auto entry = free_.rbegin(); entry != free_.rend() && usage_.cached > bytes; ++entry) {
    auto& [size, blocks] = *entry;
    for (; !blocks.empty() && usage_.cached > bytes; blocks.pop_back()) {
      systemFree(blocks.back(), size);
      usage_.cached -= size;
    }
  }
}

void MemoryPool::emptyCache() {
  std::unique_lock lock(mutex_);
  dropSpares(lock);
  shrinkCacheTo(0);
}

MemoryPool::Usage MemoryPool::usage() const {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

void MemoryPool::resetPeak() {
  const std::scoped_lock lock(mutex_);
  usage_.peak = usage_.in_use;
  usage_.peak_reserved = usage_.in_use + usage_.cached;
}

Spare::Spare(const Memory& memory) : memory_(memory) {
  MemoryPool& pool = MemoryPool::instance();
  const std::scoped_lock lock(pool.mutex_);
  pool.spares_.emplace(memory.get(), memory);
}

Spare::~Spare() {
  // Held here, so that it is freed after the lock.
  const Memory memory = get();
  MemoryPool& pool = MemoryPool::instance();
  const std::scoped_lock lock(pool.mutex_);
  pool.spares_.erase(memory.get());
}

}  // namespace weft
