#include "memory.h"

#include <sys/mman.h>

#include <atomic>
#include <cstring>

namespace weft::emulator {
namespace {

constexpr uint64_t kTag = uint64_t{0x5A5A} << 48U;
constexpr size_t kPage = 4096;
constexpr size_t kAlignment = 16;
constexpr size_t kLimit = size_t{16} << 30U;
/// Larger blocks are left untouched, so that a test can index far into one at no cost.
constexpr size_t kMaxPoisoned = size_t{256} << 20U;

std::atomic<int64_t> reserved = 0;

constexpr size_t roundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

/// Lies just before a block.
struct alignas(kAlignment) Mapping {
  std::byte* start;
  size_t bytes;
};

}  // namespace

void* allocateBlock(size_t bytes) {
  if (bytes > kLimit - reserved) return nullptr;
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
  reserved += static_cast<int64_t>(open + kPage);
  return reinterpret_cast<void*>(reinterpret_cast<uint64_t>(block) | kTag);
}

void freeBlock(void* block) {
  if (block == nullptr) return;
  const Mapping mapping =
      static_cast<Mapping*>(hostAddressOf(reinterpret_cast<uint64_t>(block)))[-1];
  munmap(mapping.start, mapping.bytes);
  reserved -= static_cast<int64_t>(mapping.bytes);
}

int64_t reservedBytes() { return reserved; }

bool isGpuAddress(uint64_t word) { return word >> 48U == kTag >> 48U; }

void* hostAddressOf(uint64_t address) {
  return reinterpret_cast<void*>(address ^ (address != 0 ? kTag : 0));
}

}  // namespace weft::emulator
