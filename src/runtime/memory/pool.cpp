#include "runtime/memory/pool.h"

#include <utility>

#include "runtime/memory/resident.h"

namespace weft {
namespace {

thread_local bool may_overcommit = false;

}  // namespace

Overcommit::Overcommit(bool allows) : was_allowed_(std::exchange(may_overcommit, allows)) {}
Overcommit::~Overcommit() { may_overcommit = was_allowed_; }
bool Overcommit::isAllowed() { return may_overcommit; }

void (*MemoryPool::observer)(const Event&) = [](const Event& /*event*/) {};

bool MemoryPool::hasRoomFor(int64_t bytes) {
  if (const Usage now = usage(); now.in_use + bytes <= now.peak) return true;
  try {
    allocate(bytes);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

Memory MemoryPool::allocateZeros(int64_t bytes) {
  Memory memory = allocate(bytes);
  clear(memory.get(), bytes);
  return memory;
}

Memory MemoryPool::allocateCopy(const std::byte* original, int64_t bytes) {
  Memory memory = allocate(bytes);
  copy(memory.get(), original, bytes);
  return memory;
}

Memory MemoryPool::allocateNumber(int64_t value) {
  Memory memory = allocate(sizeof(value));
  upload(memory.get(), &value, sizeof(value));
  return memory;
}

int64_t MemoryPool::numberIn(const Memory& memory) {
  int64_t value = 0;
  download(&value, readable(memory).get(), sizeof(value));
  return value;
}

Memory MemoryPool::adopt(std::byte* data, int64_t bytes, std::function<void()> release) {
  return lend({data, [release = std::move(release)](std::byte* /*data*/) { release(); }}, bytes);
}

Memory MemoryPool::lend(Memory block, int64_t bytes) {
  {
    const std::scoped_lock lock(mutex_);
    addInUse(bytes);
    observer({*this, block.get(), bytes, usage_});
  }
  std::byte* data = block.get();
  return {data, [this, bytes, block = std::move(block)](std::byte* freed) mutable {
            Memory retired = std::move(block);  // It is freed outside the lock.
            const std::scoped_lock lock(mutex_);
            retire(retired, bytes);
            addInUse(-bytes);
            observer({*this, freed, -bytes, usage_});
          }};
}

void MemoryPool::addInUse(int64_t bytes) {
  usage_.in_use += bytes;
  usage_.peak = std::max(usage_.peak, usage_.in_use);
  usage_.peak_reserved = std::max(usage_.peak_reserved, usage_.in_use + usage_.cached);
}

MemoryPool::Usage MemoryPool::usage() const {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

void MemoryPool::resetPeak() {
  const std::scoped_lock lock(mutex_);
  usage_.peak = usage_.in_use;
  usage_.peak_reserved = usage_.in_use + usage_.cached;
}

}  // namespace weft
