#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "ir/dtype.h"
#include "support/immovable.h"
#include "support/ints.h"

namespace weft {

/// Bytes that hold a value. They are written only by their sole owner, so sharing is copying.
using Memory = std::shared_ptr<std::byte>;

/// While one that allows it exists, the calling thread may allocate past a pool's limit. It is for
/// work that has begun to overwrite its inputs, and would lose them if it stopped.
class Overcommit : Immovable {
 public:
  explicit Overcommit(bool allows);
  ~Overcommit();

  static bool isAllowed();

 private:
  bool was_allowed_;
};

/// The memory of one device, which the host may not be able to address. Its work is done in the
/// order of the calls, whichever threads make them.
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

  /// A block has come into use or, if `bytes` is negative, gone out of it.
  struct Event {
    const MemoryPool& pool;
    std::byte* block;
    int64_t bytes;
    /// The pool's, afterwards.
    const Usage& usage;
  };

  /// It is called with the pool's lock held, on any thread, and set before any pool is used.
  static void (*observer)(const Event&);

  virtual ~MemoryPool() = default;

  virtual Memory allocate(int64_t bytes) = 0;
  /// Whether this much more could be in use, in blocks of any sizes.
  virtual bool hasRoomFor(int64_t bytes);
  /// What to keep of a block that the host has filled with an array: a `Resident`, or the block.
  virtual Memory keep(Memory filled, DType /*type*/, IntSpan /*sizes*/) { return filled; }
  /// The bytes that are free and those that there are, if it has its own way to tell.
  virtual std::optional<std::pair<int64_t, int64_t>> freeAndTotal() const { return std::nullopt; }
  Memory allocateZeros(int64_t bytes);
  Memory allocateCopy(const std::byte* original, int64_t bytes);
  Memory allocateNumber(int64_t value);
  int64_t numberIn(const Memory& memory);
  /// Counts memory from elsewhere as in use, until `release` is called to free it.
  Memory adopt(std::byte* data, int64_t bytes, std::function<void()> release);

  Usage usage() const;
  void resetPeak();

  /// Held across a fork, so that the child finds the pool in one piece.
  std::mutex& mutex() { return mutex_; }

 protected:
  /// Counts a block as in use, until no value needs it and it is retired.
  Memory lend(Memory block, int64_t bytes);
  /// With the lock held.
  void addInUse(int64_t bytes);

  mutable std::mutex mutex_;
  Usage usage_;

 private:
  /// May take a block that was lent. It is called with the lock held.
  virtual void retire(Memory& /*block*/, int64_t /*bytes*/) {}
  virtual void clear(std::byte* to, int64_t bytes) = 0;
  virtual void copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  // These two return when they are done.
  virtual void download(void* to, const std::byte* from, int64_t bytes) = 0;
  virtual void upload(std::byte* to, const void* from, int64_t bytes) = 0;
};

}  // namespace weft
