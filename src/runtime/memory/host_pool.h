#pragma once

#include <limits>
#include <map>
#include <stdexcept>
#include <unordered_map>
#include <vector>

#include "runtime/memory/pool.h"
#include "support/immovable.h"

namespace weft {

class SystemMemory;

class OutOfMemory : public std::runtime_error {
 public:
  OutOfMemory(int64_t wanted, int64_t in_use, int64_t limit);
};

/// The host's memory. It keeps freed blocks for reuse, because the first touch of fresh pages costs
/// more than most kernels do. What it keeps is bounded by the most that was ever in use.
class HostPool final : public MemoryPool {
 public:
  HostPool();
  ~HostPool() override;

  static HostPool& instance();

  Memory allocate(int64_t bytes) override;
  bool hasRoomFor(int64_t bytes) override;
  /// Whether there is room for an Evictable of this size.
  bool canKeep(int64_t bytes);
  /// Frees what it keeps, if the rest of the process could not have `bytes` otherwise.
  void makeRoomFor(int64_t bytes);

  /// The most that may be in use or kept. The system's own limits hold besides.
  void setLimit(int64_t bytes);
  int64_t limit() const;
  /// How much more could be in use.
  int64_t room() const;
  /// `handler` may throw an exception of the embedding program's in place of OutOfMemory.
  void setOutOfMemoryHandler(void (*handler)(const OutOfMemory&)) {
    out_of_memory_handler_ = handler;
  }
  /// Lets go of memory whose size will not be wanted again, and so is not kept for reuse.
  void discard(Memory memory);
  /// Evictables go too.
  void emptyCache();

 private:
  friend class Evictable;

  void clear(std::byte* to, int64_t bytes) override;
  void copy(std::byte* to, const std::byte* from, int64_t bytes) override;
  void download(void* to, const std::byte* from, int64_t bytes) override;
  void upload(std::byte* to, const void* from, int64_t bytes) override;

  void evictAll(std::unique_lock<std::mutex>& lock);
  std::byte* take(int64_t size);
  std::byte* takeFresh(int64_t size);
  // These two are called with the lock held.
  int64_t ceiling() const;
  bool systemHasRoomFor(int64_t bytes) const;
  void shrinkCacheTo(int64_t bytes);

  std::map<int64_t, std::vector<std::byte*>> free_;
  std::unordered_map<const std::byte*, Memory> evictables_;
  int64_t limit_ = std::numeric_limits<int64_t>::max();
  std::unique_ptr<SystemMemory> system_;
  /// As it last was. Asking takes a few system calls.
  mutable int64_t system_total_ = 0;
  /// Taken from the system since it was last asked for its room.
  int64_t unasked_bytes_ = 0;
  void (*out_of_memory_handler_)(const OutOfMemory&) = nullptr;
};

/// Memory whose contents can be made again. The pool takes it back once three quarters of its
/// limit are in use.
class Evictable : Immovable {
 public:
  explicit Evictable(const Memory& memory);
  ~Evictable();

  /// Null if it has been taken back.
  Memory get() const { return memory_.lock(); }

 private:
  std::weak_ptr<std::byte> memory_;
};

}  // namespace weft
