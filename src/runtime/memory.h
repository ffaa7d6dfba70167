#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <vector>

namespace weft {

/// Bytes that hold a value. They are written only by their sole owner, so sharing is copying.
using Memory = std::shared_ptr<std::byte>;

bool isSoleOwner(const Memory& memory);

class OutOfMemory : public std::runtime_error {
 public:
  explicit OutOfMemory(int64_t bytes);
};

/// Keeps freed blocks for reuse, because the first touch of fresh pages costs more than most
/// kernels do. What it keeps is bounded by the most that was ever in use.
class MemoryPool {
 public:
  struct Usage {
    int64_t in_use = 0;
    int64_t peak = 0;
    int64_t cached = 0;
    int64_t peak_reserved = 0;
    /// Blocks that had to come from the system.
    int64_t fresh_blocks = 0;
  };

  static MemoryPool& instance();

  Memory allocate(int64_t bytes);
  Memory allocateZeros(int64_t bytes);
  /// Counts memory from elsewhere as in use, until `release` is called to free it.
  Memory adopt(std::byte* data, int64_t bytes, std::function<void()> release);
  void emptyCache();
  Usage usage() const;
  void resetPeak();

  /// Held across a fork, so that the child finds the pool in one piece.
  std::mutex& mutex() { return mutex_; }

 private:
  std::byte* take(int64_t size);
  void addInUse(int64_t bytes);
  void shrinkCacheTo(int64_t bytes);

  mutable std::mutex mutex_;
  std::map<int64_t, std::vector<std::byte*>> free_;
  Usage usage_;
};

}  // namespace weft
