#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <unordered_map>
#include <vector>

namespace weft {

/// Bytes that hold a value. They are written only by their sole owner, so sharing is copying.
using Memory = std::shared_ptr<std::byte>;

bool isSoleOwner(const Memory& memory);

class OutOfMemory : public std::runtime_error {
 public:
  OutOfMemory(int64_t wanted, int64_t in_use, int64_t limit);
};

/// Memory that the host cannot address, such as a GPU's. Its work is done in the order of the
/// calls, whichever threads make them.
class RemoteMemory {
 public:
  virtual ~RemoteMemory() = default;

  virtual Memory allocate(int64_t bytes) = 0;
  /// Takes back a block of at least `bytes` that no value needs any more.
  virtual void retire(Memory block, int64_t bytes) = 0;
  virtual void clear(std::byte* to, int64_t bytes) = 0;
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  // These two return when they are done.
  virtual void download(void* to, const std::byte* from, int64_t bytes) = 0;
  virtual void upload(std::byte* to, const void* from, int64_t bytes) = 0;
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

  /// Before the first allocation: all blocks come from `remote`, and are only counted here.
  void drawFrom(RemoteMemory& remote) { remote_ = &remote; }

  Memory allocate(int64_t bytes);
  Memory allocateZeros(int64_t bytes);
  Memory allocateCopy(const std::byte* original, int64_t bytes);
  Memory allocateNumber(int64_t value);
  int64_t numberIn(const Memory& memory) const;
  /// Counts memory from elsewhere as in use, until `release` is called to free it.
  Memory adopt(std::byte* data, int64_t bytes, std::function<void()> release);
  /// Whether there is room for a Spare of this size.
  bool canSpare(int64_t bytes) const;

  /// The most that may be in use or kept. It starts as the size of the machine's memory and swap.
  void setLimit(int64_t bytes);
  /// `handler` may throw an exception of the embedding program's in place of OutOfMemory.
  void setOutOfMemoryHandler(void (*handler)(const OutOfMemory&)) {
    out_of_memory_handler_ = handler;
  }
  /// Spares go too.
  void emptyCache();
  Usage usage() const;
  void resetPeak();

  /// Held across a fork, so that the child finds the pool in one piece.
  std::mutex& mutex() { return mutex_; }

 private:
  friend class Spare;

  static int64_t machineMemory();
  void dropSpares(std::unique_lock<std::mutex>& lock);
  std::byte* take(int64_t size);
  Memory lend(Memory block, int64_t bytes);
  void addInUse(int64_t bytes);
  void shrinkCacheTo(int64_t bytes);

  RemoteMemory* remote_ = nullptr;
  mutable std::mutex mutex_;
  std::map<int64_t, std::vector<std::byte*>> free_;
  std::unordered_map<const std::byte*, Memory> spares_;
  Usage usage_;
  int64_t limit_ = machineMemory();
  void (*out_of_memory_handler_)(const OutOfMemory&) = nullptr;
};

/// Memory whose contents can be made again. The pool takes it back once three quarters of its
/// limit are in use.
class Spare {
 public:
  explicit Spare(const Memory& memory);
  Spare(const Spare&) = delete;
  Spare& operator=(const Spare&) = delete;
  ~Spare();

  /// Null if it has been taken back.
  Memory get() const { return memory_.lock(); }

 private:
  std::weak_ptr<std::byte> memory_;
};

}  // namespace weft
