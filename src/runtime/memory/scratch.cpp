#include "runtime/memory/scratch.h"

#include <bit>
#include <new>

#include "runtime/memory/host_pool.h"

namespace weft {
namespace {

/// A task that needs more is long enough not to notice the pool's lock.
constexpr int64_t kMaxScratchBlock = int64_t{1} << 20;
constexpr int64_t kMaxScratchOfThread = int64_t{4} << 20;
constexpr int64_t kMinScratchBlock = 4096;
constexpr std::align_val_t kScratchAlignment{64};

struct ScratchBlock {
  Memory memory;
  int64_t bytes;

  bool isFree() const { return memory.use_count() == 1; }
};

}  // namespace

Memory allocateScratch(int64_t bytes) {
  if (bytes > kMaxScratchBlock) return HostPool::instance().allocate(bytes);
  // In order of size.
  thread_local std::vector<ScratchBlock> blocks;
  int64_t kept = 0;
  for (const ScratchBlock& block : blocks) {
    if (block.bytes >= bytes && block.isFree()) return block.memory;
    kept += block.bytes;
  }
  bytes = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max(bytes, kMinScratchBlock)));
  // Those that are free have proved too small.
  if (kept + bytes > kMaxScratchOfThread) {
    std::erase_if(blocks, [](const ScratchBlock& block) { return block.isFree(); });
    kept = 0;
    for (const ScratchBlock& block : blocks) kept += block.bytes;
    if (kept + bytes > kMaxScratchOfThread) return HostPool::instance().allocate(bytes);
  }
  Memory memory(static_cast<std::byte*>(operator new(bytes, kScratchAlignment)),
                [](std::byte* block) { operator delete(block, kScratchAlignment); });
  blocks.insert(std::ranges::upper_bound(blocks, bytes, {}, &ScratchBlock::bytes), {memory, bytes});
  return memory;
}

}  // namespace weft
