#pragma once

namespace weft::emulator {

struct Grid {
  unsigned blocks;
  unsigned threads;
  unsigned shared_bytes;
};

inline constexpr unsigned kMaxThreads = 1024;
inline constexpr unsigned kMaxSharedBytes = 48 << 10;

/// Runs a kernel's threads, one at a time and in no convenient order. Returns false if some wait at
/// a barrier that the others never reach, or write past the shared memory.
bool runGrid(const Grid& grid, void (*run_thread)(const void*), const void* parameter);

}  // namespace weft::emulator
