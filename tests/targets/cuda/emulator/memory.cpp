#include "memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

namespace weft::emulator {
namespace {

/// An address has this, plus the number of its GPU, above its 48 bits.
constexpr uint64_t kTag = 0x5A5A;
constexpr unsigned kAddressBits = 48;
constexpr size_t kPage = 4096;
constexpr size_t kAlignment = 16;
/// Larger blocks are left untouched, so that a test can index far into one at no cost.
constexpr size_t kMaxPoisoned = size_t{256} << 20U;

std::array<std::atomic<int64_t>, kGpuCount> reserved;

std::mutex deferred_mutex;
auto* const deferred = new std::vector<std::function<void()>>();

constexpr size_t roundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

/// Lies just before a block.
struct alignas(kAlignment) Mapping {
  std::byte* start;
  size_t bytes;
};

}  // namespace

void* allocateBlock(int gpu, size_t bytes) {
  if (bytes > kGpuBytes - reserved.at(gpu)) return nullptr;
  const size_t size = roundUp(bytes, kAlignment);
  const size_t open = roundUp(size + sizeof(Mapping), kPage);
  void* mapped = mmap(nullptr, open + kPage, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  auto* start = static_cast<std::byte*>(mapped);
  mprotect(start + open, kPage, PROT_NONE);
  std::byte* block = start + open - size;
  reinterpret_cast<Mapping*>(block)[-1] = {start, open + kPage};
  if (size <= kMaxPoisoned) std::memset(block, 0xFF, size);
  reserved.at(gpu) += static_cast<int64_t>(open + kPage);
  return reinterpret_cast<void*>(reinterpret_cast<uint64_t>(block) |
                                 ((kTag + gpu) << kAddressBits));
}

void freeBlock(void* block) {
  if (block == nullptr) return;
  const auto address = reinterpret_cast<uint64_t>(block);
  const Mapping mapping = static_cast<Mapping*>(hostAddressOf(address))[-1];
  munmap(mapping.start, mapping.bytes);
  reserved.at(gpuOfAddress(address)) -= static_cast<int64_t>(mapping.bytes);
}

int64_t reservedBytes(int gpu) { return reserved.at(gpu); }

void deferWork(std::function<void()> work) {
  const std::scoped_lock lock(deferred_mutex);
  deferred->push_back(std::move(work));
}

void finishDeferredWork() {
  const std::scoped_lock lock(deferred_mutex);
  for (const std::function<void()>& work : std::exchange(*deferred, {})) work();
}

int gpuOfAddress(uint64_t word) {
  const uint64_t gpu = (word >> kAddressBits) - kTag;
  return gpu < kGpuCount ? static_cast<int>(gpu) : -1;
}

void* hostAddressOf(uint64_t address) {
  if (address == 0) return nullptr;
  finishDeferredWork();
  // An address of the host's becomes one that faults.
  const uint64_t tag = kTag + std::max(gpuOfAddress(address), 0);
  return reinterpret_cast<void*>(address ^ (tag << kAddressBits));
}

}  // namespace weft::emulator
