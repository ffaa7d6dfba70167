#include "runtime/runtime.h"

#include "runtime/memory/host_pool.h"

namespace weft {
namespace {

/// How long the end of the process waits for work that nothing will read.
constexpr std::chrono::milliseconds kClosingTime{250};

}  // namespace

Runtime::Runtime(Nested nested) : executor(nested.outer.executor, metrics), outer_(&nested.outer) {
  tracer.setModes({.audits = nested.outer.tracer.modes().audits});
}

Runtime::~Runtime() {
  if (outer_ != nullptr) outer_->metrics.addWorkOf(metrics);
  // Any task but a trace has the team part first.
  if (outer_ == nullptr && executor.lastSubmitted() > 0 && !executor.isInBadFork())
    tracer.submit([] {});
  // A task may still destroy a storage.
  while (!executor.isInBadFork() && !executor.poll(executor.lastSubmitted())) {
  }
}

void Runtime::useCacheFolder(const std::filesystem::path& folder, bool is_read_only) {
  const auto move = [&] { executor.useCacheFolder(folder, is_read_only); };
  // A program that has not used the device gets no thread for this.
  executor.lastSubmitted() == 0 ? move() : waiter.runOnExecutor(move);
}

bool Runtime::close() {
  if (executor.isInBadFork()) return false;
  const uint64_t last = executor.lastSubmitted();
  executor.poll(last, kClosingTime);
  executor.host().is_closing = true;
  executor.wait(last);
  return reportUnseenFailures();
}

bool Runtime::reportUnseenFailures() const {
  return Failure::reportUnseen() || waiter.hasUnseenTransferError();
}

void Runtime::beforeFork() {
  tracer.mutex().lock();
  while (executor.survivesFork() && !executor.isDone(executor.lastSubmitted())) {
    // A task may need the lock, to destroy a storage.
    tracer.mutex().unlock();
    executor.poll(executor.lastSubmitted());
    tracer.mutex().lock();
  }
  pools_held_for_fork_ = {&HostPool::instance()};
  for (const int device : executor.target().openDevices()) {
    MemoryPool* pool = &executor.target().memory(device);
    if (pool != &HostPool::instance()) pools_held_for_fork_.push_back(pool);
  }
  for (MemoryPool* pool : pools_held_for_fork_) pool->mutex().lock();
  metrics.mutex().lock();
}

void Runtime::afterFork(bool in_child) {
  metrics.mutex().unlock();
  for (MemoryPool* pool : pools_held_for_fork_) pool->mutex().unlock();
  if (!in_child) {
    tracer.mutex().unlock();
    return;
  }
  // A recursive mutex knows its owner by a thread id, which the child does not inherit.
  new (&tracer.mutex()) std::recursive_mutex();
  Failure::forgetAll();
  waiter.afterForkInChild();
  executor.afterForkInChild();
}

}  // namespace weft
