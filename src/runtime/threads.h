#pragma once

#include <cstdint>
#include <functional>

namespace weft {

/// The host's threads, as the executor can use them. The defaults have only its own.
class Threads {
 public:
  virtual ~Threads() = default;

  /// How many the calling thread wants its work to use.
  virtual int threadCount() const { return 1; }
  /// Runs `worker` on the caller, and at best on each of the others. Each is told its number, and
  /// the size of the team.
  virtual void runOnTeam(const std::function<void(int, int)>& worker) { worker(0, 1); }
};

/// Calls `task` for each number below `count`. A thread starts on a share of its own, so that one
/// kernel finds in its cache what the last one left there. It then helps the others, because they
/// share the cores with the recording thread. An exception is passed on once all have stopped.
void parallelFor(Threads& threads, int64_t count, const std::function<void(int64_t)>& task);

}  // namespace weft
