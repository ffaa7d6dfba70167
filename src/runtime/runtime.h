#pragma once

#include <filesystem>
#include <optional>

#include "runtime/executor.h"
#include "runtime/host.h"
#include "runtime/metrics.h"
#include "runtime/recorder.h"

namespace weft {

class Planner;

enum class FlushCause : uint8_t { Sync, Read, Budget, HeadStart, ImmediateOperator, Failure };

/// The device: a recorder that any thread may use, and the executor that it feeds.
///
/// A failure is raised once, by the next wait of the caller that recorded it. What that caller
/// recorded from the failing operator to that wait is dropped: see recovery.h.
class Runtime {
 public:
  /// Kernels persist in `cache_folder`, if there is one.
  explicit Runtime(Host& host, std::filesystem::path cache_folder = {});
  ~Runtime();

  /// Holds the recorder for the length of one operator, so that no flush falls inside it. It may be
  /// nested. Nothing may wait while one exists.
  class Recording {
   public:
    explicit Recording(Runtime& runtime);
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;
    ~Recording();  // NOLINT(bugprone-exception-escape)

    Recorder& operator*() const { return runtime_.recorder_; }
    Recorder* operator->() const { return &runtime_.recorder_; }

   private:
    Runtime& runtime_;
    std::optional<Stopwatch> stopwatch_;
  };

  /// For code that runs inside a Recording.
  Recorder& heldRecorder() { return recorder_; }

  /// Starts the pending work.
  void flush(FlushCause cause);
  /// Comes before an operator that streams `bytes` from memory and needs little else. Such work can
  /// run while the program records more, so it is started once enough of it is pending.
  void beforeStreaming(int64_t bytes);
  /// Starts the pending work, and waits until all work is done.
  void synchronize(FlushCause cause = FlushCause::Sync);
  /// Waits for the work that has been started, and raises nothing.
  void drain();
  /// For the end of the program: runs the pending work if it could fail, and prints the failure.
  void finish();
  bool isIdle();

  /// Waits for a storage's value, which must not be written to.
  Memory fetch(Storage& storage, FlushCause cause);
  /// Waits for all work, and returns memory that belongs to this storage alone.
  Memory fetchForWriting(Storage& storage);
  /// Runs `work` on the executor thread, with its team of threads, and waits for it.
  void runOnExecutor(const std::function<void()>& work);

  Storage* create(int64_t bytes);
  /// Null if no storage has this id.
  Storage* find(uint32_t id);
  void destroy(Storage* storage);

  Metrics& metrics() { return metrics_; }

  /// For `pthread_atfork`. Threads do not survive a fork, so a child can start no work if its
  /// parent had.
  void beforeFork();
  void afterFork(bool in_child);

 private:
  bool isOverBudget() const;
  void flushLocked(FlushCause cause);
  template <typename Work>
  uint64_t submit(Work work);
  void checkNotOrphan() const;
  void limitRunAhead();
  /// Raises no failure. It can be interrupted only if the task refers to nothing of the caller's.
  void waitQuietly(uint64_t ticket, bool interruptible = false);
  void wait(uint64_t ticket);

  /// Recursive, because a storage may be destroyed in the middle of an operator.
  std::recursive_mutex mutex_;
  int recording_depth_ = 0;
  Host& host_;
  Metrics metrics_;
  Recorder recorder_;
  /// By id.
  std::vector<std::unique_ptr<Storage>> storages_;
  std::vector<uint32_t> free_ids_;
  /// By the pending work.
  int64_t streamed_bytes_ = 0;
  bool is_orphan_ = false;

  // The executor thread's own.
  std::unique_ptr<Planner> planner_;
  int thread_count_ = 0;
  Executor executor_;
};

}  // namespace weft
