#pragma once

#include <cstdint>
#include <functional>

#include "runtime/caller.h"

namespace weft {

/// What the runtime needs from the program that embeds it. The defaults use one thread.
class Host {
 public:
  virtual ~Host() = default;

  /// On whose behalf the calling thread records and waits.
  virtual Caller& caller() {
    thread_local const auto own = std::make_shared<Caller>();
    return *own;
  }
  /// How many threads the calling, recording thread wants its work to use.
  virtual int threadCount() const { return 1; }
  /// Called on the executor thread before its first work, and whenever the count changes.
  virtual void setUpExecutorThread() {}
  /// Runs `worker` once on each thread of the executor's team, which includes the caller.
  /// Each is told its number, and the size of the team.
  virtual void runOnTeam(const std::function<void(int, int)>& worker) { worker(0, 1); }
  /// Runs `wait`, which may sleep for long. An interpreter lets go of its lock here.
  virtual void block(const std::function<void()>& wait) { wait(); }
  /// Called now and then during a long wait, which it may end by throwing.
  virtual void checkInterrupt() {}
};

/// Calls `task` for each number below `count`. A thread starts on a share of its own, so that one
/// kernel finds in its cache what the last one left there. It then helps the others, because they
/// share the cores with the recording thread. An exception is passed on once all have stopped.
void parallelFor(Host& host, int64_t count, const std::function<void(int64_t)>& task);

}  // namespace weft
