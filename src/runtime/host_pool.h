#pragma once

#include <map>
#include <stdexcept>
#include <unordered_map>
#include <vector>

#include "runtime/memory.h"

namespace weft {

class OutOfMemory : public std::runtime_error {
 public:
  OutOfMemory(int64_t wanted, int64_t in_use, int64_t limit);
};

/// The CPU's memory. It keeps freed blocks for reuse, because the first touch of fresh pages costs
/// more than most kernels do. What it keeps is bounded by the most that was ever in use.
class HostPool final : public MemoryPool {
 public:
  static HostPool& instance();

  Memory allocate(int64_t bytes) override;
  /// Whether there is room for a Spare of this size.
  bool canSpare(int64_t bytes) const;

  /// The most that may be in use or kept. It starts as the size of the machine's memory and swap.
  void setLimit(int64_t bytes);
  int64_t limit() const {
    const std::scoped_lock lock(mutex_);
    return limit_;
  }
  /// `handler` may throw an exception of the embedding program's in place of OutOfMemory.
  void setOutOfMemoryHandler(void (*handler)(const OutOfMemory&)) {
    out_of_memory_handler_ = handler;
  }
  /// Spares go too.
  void emptyCache();

 private:
  friend class Spare;

  void clear(std::byte* to, int64_t bytes) override;
  void copy(std::byte* to, const std::byte* from, int64_t bytes) override;
  void download(void* to, const std::byte* from, int64_t bytes) override;
  void upload(std::byte* to, const void* from, int64_t bytes) override;

  static int64_t machineMemory();
  void dropSpares(std::unique_lock<std::mutex>& lock);
  std::byte* take(int64_t size);
  void shrinkCacheTo(int64_t bytes);

  std::map<int64_t, std::vector<std::byte*>> free_;
  std::unordered_map<const std::byte*, Memory> spares_;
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
