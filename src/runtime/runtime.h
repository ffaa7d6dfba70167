#pragma once

#include "runtime/run/waiter.h"

namespace weft {

/// The parts that a program needs to use a target, and what befalls all of them at once: a fork,
/// and the end of the process.
///
///   operators -> tracer -> executor -> target
///                  ^          ^
///   reads ------> waiter -----+
class Runtime : Immovable {
 public:
  /// Kernels persist in `cache_folder`, if there is one.
  Runtime(Host& host, Target& target, std::filesystem::path cache_folder = {})
      : executor(host, target, metrics, std::move(cache_folder)) {}
  /// For a library call of `outer`, to record and run work whose sizes are only known by then. It
  /// has storages and a caller of its own, and runs each flush at once, on the calling thread.
  struct Nested {
    Runtime& outer;
  };
  explicit Runtime(Nested nested);
  ~Runtime();

  /// For the kernels that are needed from now on. Nothing is added to a folder that is read-only.
  void useCacheFolder(const std::filesystem::path& folder, bool is_read_only);

  /// For the end of the process: stops the executor. Returns whether there has been a failure that
  /// the program never had, and prints it.
  bool close();
  /// The same, but the executor goes on.
  bool reportUnseenFailures() const;

  /// For `pthread_atfork`. The work that has been started is finished first, so that a child has
  /// every value and can go on, if the target survives a fork. Collectives do not.
  void beforeFork();
  void afterFork(bool in_child);

  Metrics metrics;
  Executor executor;
  Tracer tracer{executor};
  Waiter waiter{tracer};

 private:
  Runtime* outer_ = nullptr;
  std::vector<MemoryPool*> pools_held_for_fork_;
};

}  // namespace weft
