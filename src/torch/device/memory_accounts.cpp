#include "torch/device/memory_accounts.h"

#include "runtime/memory/host_pool.h"
#include "runtime/memory/pool.h"
#include "support/system_memory.h"
#include "torch/device/profiler.h"
#include "torch/device/selection.h"

namespace weft::aten {
namespace {

constexpr auto kAllSizes = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);

struct Account {
  c10::CachingAllocator::Stat blocks;
  c10::CachingAllocator::Stat bytes;
};

/// By device. Each is guarded by its pool's lock.
std::array<Account, kMaxDevices> accounts;

/// Null for a device that has had no storage.
MemoryPool* poolOf(int index) {
  const Target& target = *backend().target;
  return target.isOpen(index) ? &target.memory(index) : nullptr;
}

/// Any other pool than a device's holds host tensors.
c10::Device ownerOf(const MemoryPool& pool) {
  for (int index = 0; index < (capabilities().has_several_devices ? kMaxDevices : 1); ++index) {
    if (poolOf(index) == &pool) return {c10::kPrivateUse1, static_cast<c10::DeviceIndex>(index)};
  }
  return c10::kCPU;
}

void enterInAccounts(const MemoryPool::Event& event) {
  if (event.bytes == 0) return;
  const c10::Device owner = ownerOf(event.pool);
  if (!owner.is_cpu()) {
    auto& [blocks, bytes] = accounts[owner.index()];
    event.bytes > 0 ? blocks.increase(1) : blocks.decrease(1);
    event.bytes > 0 ? bytes.increase(event.bytes) : bytes.decrease(-event.bytes);
    if (backend().sharedAllocator() != nullptr) return;
  }
  const auto loan = borrowProfiler();
  c10::reportMemoryUsageToProfiler(event.block, event.bytes, event.usage.in_use,
                                   event.usage.in_use + event.usage.cached, owner);
}

}  // namespace

void startMemoryAccounts() { MemoryPool::observer = enterInAccounts; }

c10::CachingDeviceAllocator::DeviceStats memoryStats(c10::DeviceIndex index) {
  index = checkedIndex(index);
  c10::CachingDeviceAllocator::DeviceStats stats;
  MemoryPool* pool = poolOf(index);
  if (pool == nullptr) return stats;
  if (c10::DeviceAllocator* allocator = backend().sharedAllocator()) {
    const auto shared = allocator->getDeviceStats(index);
    stats.reserved_bytes = shared.reserved_bytes;
    stats.num_device_alloc = shared.num_device_alloc;
  } else {
    const MemoryPool::Usage usage = pool->usage();
    stats.reserved_bytes[kAllSizes].current = usage.in_use + usage.cached;
    stats.reserved_bytes[kAllSizes].peak = usage.peak_reserved;
    stats.num_device_alloc = usage.fresh_blocks;
  }
  const std::scoped_lock lock(pool->mutex());
  stats.allocation[kAllSizes] = stats.active[kAllSizes] = accounts[index].blocks;
  stats.allocated_bytes[kAllSizes] = stats.active_bytes[kAllSizes] = accounts[index].bytes;
  return stats;
}

std::pair<size_t, size_t> freeAndTotalMemory(c10::DeviceIndex index) {
  requireTarget();
  index = checkedIndex(index);
  startLibrary();
  if (c10::DeviceAllocator* allocator = backend().sharedAllocator())
    return allocator->getMemoryInfo(index);
  if (poolOf(index) == nullptr) backend().target->open(index);
  if (const auto own = poolOf(index)->freeAndTotal()) return *own;
  const MemoryPool::Usage usage = HostPool::instance().usage();
  const int64_t total = HostPool::instance().limit();
  int64_t free = HostPool::instance().room();
  // The rest of the machine shares this memory.
  if (const std::optional<std::string> kibibytes = fieldOf("/proc/meminfo", "MemAvailable"))
    free = std::min<int64_t>(free, (std::stoll(*kibibytes) << 10) + usage.cached);
  return {free, total};
}

void resetPeakMemoryStats(c10::DeviceIndex index) {
  index = checkedIndex(index);
  if (MemoryPool* pool = poolOf(index)) {
    pool->resetPeak();
    const std::scoped_lock lock(pool->mutex());
    accounts[index].blocks.reset_peak();
    accounts[index].bytes.reset_peak();
  }
}

void resetAccumulatedMemoryStats(c10::DeviceIndex index) {
  index = checkedIndex(index);
  if (MemoryPool* pool = poolOf(index)) {
    const std::scoped_lock lock(pool->mutex());
    accounts[index].blocks.reset_accumulated();
    accounts[index].bytes.reset_accumulated();
  }
}

}  // namespace weft::aten
