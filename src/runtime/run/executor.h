#pragma once

#include "runtime/run/target.h"
#include "support/task_queue.h"

namespace weft {

class PlanCache;

/// How often a long wait looks for an interruption.
inline constexpr std::chrono::milliseconds kInterruptInterval{50};

/// The one thread that does a target's work, in the order in which that is submitted. While it has
/// none, a caller may stand in for it. A task goes by its ticket. Waiting for one raises none of
/// its failures: that is the `Waiter`'s job.
class Executor {
 public:
  /// Kernels persist in `cache_folder`, if there is one.
  Executor(Host& host, Target& target, Metrics& metrics, std::filesystem::path cache_folder);
  /// For a task of `outer`, whose plans it shares. It runs each task at once, on the calling
  /// thread.
  Executor(const Executor& outer, Metrics& metrics);

  Host& host() const { return host_; }
  Target& target() const { return target_; }
  Metrics& metrics() const { return metrics_; }
  bool isNested() const { return tasks_.isInline(); }

  // The tracer's lock guards these two. Work runs under `settings`, and returns its ticket.
  uint64_t submit(const ThreadSettings& settings, std::function<void()> work);
  uint64_t submit(const ThreadSettings& settings, Trace trace, bool is_awaited);

  uint64_t lastSubmitted() const { return tasks_.lastSubmitted(); }
  bool isDone(uint64_t ticket) const { return tasks_.isDone(ticket); }
  /// Whether the devices have finished too.
  bool isIdle() const;
  /// The latest task that the program has waited for.
  const std::atomic<uint64_t>& finished() const { return finished_; }

  /// It can be interrupted only if the task refers to nothing of the caller's. Returns the
  /// nanoseconds that it took, as does the next.
  int64_t wait(uint64_t ticket, bool interruptible = false);
  /// For the work that tasks have launched.
  int64_t waitForDevice(int device);
  void drain(bool interruptible = false) { wait(lastSubmitted(), interruptible); }
  /// A wait that is not the program's, and so counts for nothing. Returns whether the task is done.
  bool poll(uint64_t ticket, std::chrono::milliseconds patience = kInterruptInterval) {
    return tasks_.wait(ticket, patience);
  }

  /// For a task: the values of any of a trace's nodes, unless it fails. The trace and its inputs
  /// stay as they are.
  std::optional<std::vector<Memory>> evaluate(const Trace& trace, NodeSpan nodes);

  /// For the kernels that are needed from now on. It has to be called by a task, or before any.
  void useCacheFolder(const std::filesystem::path& folder, bool is_read_only);

  /// Whether a forked child could go on from here.
  bool survivesFork() const;
  void afterForkInChild();
  /// Whether this is a child that cannot.
  bool isInBadFork() const { return is_in_bad_fork_; }
  void checkNotInBadFork() const;

 private:
  struct Error {
    std::exception_ptr exception;
    NodeId node;
    /// If there was none, any operator may be the cause.
    bool has_plan = false;
    bool is_committed = false;
  };

  uint64_t enqueue(const ThreadSettings& settings, std::function<void()> work);
  /// Fills the buffers of a trace's outputs. A failure goes to the caller that recorded it.
  ///
  /// As in eager, the writes before a failing operator take effect and the later ones do not: the
  /// trace is cut back and run again. One that cannot be planned, or does not fit, runs in halves.
  void run(Trace& trace);
  /// For a trace that its caller is about to wait for: if it is quick, the caller runs it and saves
  /// two changes of thread. Returns false if that has had no effect.
  bool runOnCaller(const ThreadSettings& settings, Trace& trace);
  /// On the caller, it makes no plan and runs only a quick one. Its Error is then empty.
  std::optional<Error> attempt(Trace& trace, Metrics* metrics, bool is_on_caller = false);

  Host& host_;
  Target& target_;
  Metrics& metrics_;
  /// The task of the latest wait.
  std::atomic<uint64_t> awaited_ = 0;
  std::atomic<uint64_t> finished_ = 0;
  bool is_in_bad_fork_ = false;
  // Its thread's own, or its stand-in's.
  std::shared_ptr<PlanCache> plans_;
  ThreadSettings applied_settings_;
  Affinity applied_affinity_;
  TaskQueue tasks_;
};

}  // namespace weft
