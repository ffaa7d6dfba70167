#pragma once

#include "runtime/memory/pool.h"

namespace weft {

/// A block of a pool has come into use or, if `bytes` is negative, gone out of it.
struct MemoryEvent {
  const MemoryPool& pool;
  std::byte* block;
  int64_t bytes;
  /// The pool's, afterwards.
  const MemoryPool::Usage& usage;
};

/// The observer is called with the pool's lock held, on any thread. It is set before any pool is
/// used.
void setMemoryObserver(void (*observer)(const MemoryEvent&));
void tellMemoryObserver(const MemoryEvent& event);

}  // namespace weft
