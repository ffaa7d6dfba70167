#pragma once

#include <filesystem>
#include <optional>

#include "runtime/host.h"
#include "runtime/inspect/metrics.h"
#include "runtime/record/recorder.h"
#include "runtime/run/devices.h"
#include "support/task_queue.h"

namespace weft {

class Planner;
class Transfer;

/// Slow ways of running, for debugging.
struct DebugModes {
  /// Waits after each operator.
  bool blocks = false;
  /// Lowerings come with references: see audit.h.
  bool audits = false;
};

/// Work that is gathered outside the trace, and enters it before anything else does.
class Postponed {
 public:
  virtual ~Postponed() = default;
  virtual void record(Recorder& recorder) = 0;
};

/// A recorder that any thread may use, and the executor that it feeds. They serve all devices: the
/// pending work is one device's, and is flushed when some comes for another.
///
/// A failure is raised by the next wait of the caller that recorded it, and by each use of a value
/// that was lost to it. That caller's writes up to that wait are dropped: see recovery.h.
class Runtime {
 public:
  /// Kernels persist in `cache_folder`, if there is one.
  explicit Runtime(Host& host, std::filesystem::path cache_folder = {});
  /// For a library call of `outer`, to record and run work whose sizes are only known by then. It
  /// has storages and a caller of its own, and runs each flush at once, on the calling thread.
  struct Nested {
    Runtime& outer;
  };
  explicit Runtime(Nested nested);
  ~Runtime();

  bool isNested() const { return outer_ != nullptr; }
  Caller& caller() { return isNested() ? *own_caller_ : host_.caller(); }
  /// For the kernels that are needed from now on. Nothing is added to a folder that is read-only.
  void useCacheFolder(const std::filesystem::path& folder, bool is_read_only);

  /// Holds the recorder for the length of one operator, so that no flush falls inside it. It may be
  /// nested. Nothing may wait while one exists. The operator is for the current device.
  class Recording {
   public:
    /// `name` is an Operator's. Without one, the nodes count as the last operator's.
    explicit Recording(Runtime& runtime, const char* name = nullptr);
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;
    ~Recording();  // NOLINT(bugprone-exception-escape)

    Recorder& operator*() const { return *runtime_.held_; }
    Recorder* operator->() const { return runtime_.held_; }

   private:
    Runtime& runtime_;
    std::optional<Stopwatch> stopwatch_;
  };

  /// One occasion on which the program starts work or waits for it, which is put down to a cause
  /// and a line. Making one refuses it, if the caller has forbidden that. No lock may be held.
  class Sync {
   public:
    enum class Kind : bool { Starts, Waits };

    Sync(Runtime& runtime, const Reason& reason, Kind kind = Kind::Waits);
    Sync(const Sync&) = delete;
    Sync& operator=(const Sync&) = delete;
    ~Sync();  // NOLINT(bugprone-exception-escape)

   private:
    friend class Runtime;

    Runtime& runtime_;
    FlushCause cause_;
    CallSite site_;
    SyncTally tally_;
    std::unique_ptr<Span> span_;
  };

  /// While it exists, this thread's work goes to a recorder of its own, and never runs. It may use
  /// only storages that are made meanwhile, and these lose their values at the end. Whatever would
  /// need a value throws Uncapturable.
  class Capture {
   public:
    explicit Capture(Runtime& runtime);
    Capture(const Capture&) = delete;
    Capture& operator=(const Capture&) = delete;
    ~Capture();

   private:
    Runtime& runtime_;
    Recorder recorder_;
  };
  bool isCapturing() const;

  /// Lets `extend` add to this caller's postponed work, or start some. The recorder is held
  /// meanwhile, and what is read from it stays valid until that work is recorded.
  void postpone(const std::function<void(std::unique_ptr<Postponed>&, Recorder&)>& extend);

  /// The device for which a Recording would start no flush.
  int pendingDevice();
  /// For code that runs inside a Recording.
  Recorder& heldRecorder() { return *held_; }

  DebugModes modes() const { return modes_; }
  void setModes(DebugModes modes) { modes_ = modes; }
  /// Comes after each operator that was recorded, where the program can be interrupted.
  void afterOperator() {
    if (modes().blocks || is_far_ahead_.load(std::memory_order_relaxed)) [[unlikely]] {
      pause();
    }
  }

  /// Starts the pending work.
  void flush(FlushCause cause);
  /// Comes before an operator that streams `bytes` from memory and needs little else. Such work can
  /// run while the program records more, so it is started once enough of it is pending.
  void beforeStreaming(int64_t bytes);
  /// Starts the pending work, and waits until all work is done.
  void synchronize(const Reason& reason = FlushCause::Sync);
  /// Waits for the work that has been started, and raises no failure.
  void drain(bool interruptible = false);
  /// Comes before a change of the settings that library calls read as they run: waits for all that
  /// have been recorded, and raises no failure.
  void finishLibraryCalls();
  /// For the end of the program: runs all work that bad data could fail, and waits for transfers.
  void finish();
  /// For the end of the process: stops the executor. Returns whether there has been a failure that
  /// the program never had, and prints it.
  bool close();
  /// The same, but the executor goes on.
  bool reportUnseenFailures() const;
  bool isIdle();

  /// Keeps a transfer until it has ended, so that it can be waited for as its `awaited` says.
  void track(std::shared_ptr<Transfer> transfer);
  /// Waits for one that has been flushed, and raises its failure.
  void await(Transfer& transfer);
  /// Waits for those that the end of the program would, and prints their failures.
  void finishTransfers();

  /// Whether eager would never have made a storage's value, given this failure. It does not wait.
  bool isUndone(const Storage& storage, const Failure& failure);
  /// Waits for a storage's value, which must not be written to.
  Memory fetch(Storage& storage, Sync& sync);
  Memory fetch(Storage& storage, const Reason& reason);
  /// Waits until someone else has flushed a storage's value, and that is ready. Returns null if it
  /// was lost to a failure, and raises nothing.
  Memory fetchOnceFlushed(Storage& storage);
  /// Waits for all work, and returns memory that belongs to this storage alone.
  Memory fetchForWriting(Storage& storage, Sync& sync);
  /// Runs `work` on the executor thread, with its team of threads, and waits for it.
  void runOnExecutor(const std::function<void()>& work);

  /// From the current device's pool. If that is full, the pending work first frees what it holds.
  Memory allocate(int64_t bytes);

  /// On the current device.
  Storage* create(int64_t bytes);
  /// Null if no storage has this id.
  Storage* find(uint32_t id);
  void destroy(Storage* storage);

  Host& host() { return host_; }
  Metrics& metrics() { return metrics_; }

  /// For `pthread_atfork`. The work that has been started is finished first, so that a child has
  /// every value and can go on. But CUDA does not survive a fork, and nor do collectives.
  void beforeFork();
  void afterFork(bool in_child);

 private:
  ThreadSettings currentSettings() const;
  std::unique_lock<std::recursive_mutex> lockForRecording(Caller& caller);
  bool isRecording();
  bool isOverBudget() const;
  void recordPostponed();
  void pause();
  void flush(Sync& sync);
  void flushForBudget();
  void limitRunAhead(Sync& sync, uint64_t traces, bool interruptible);
  void flushLocked(Sync& sync);
  template <typename Work>
  uint64_t submit(const ThreadSettings& settings, Work work);
  void checkNotOrphan() const;
  /// Raises no failure. It can be interrupted only if the task refers to nothing of the caller's.
  /// Returns the nanoseconds that it took.
  int64_t waitQuietly(uint64_t ticket, bool interruptible = false);
  void wait(uint64_t ticket, Sync& sync);
  void raiseFailure();
  /// Returns if the storage may be read all the same.
  void raiseSkippedWrite(const Storage& storage, const SkippedWrite& skipped_write);
  /// For one that is being raised: nothing that was foreseen until now can be relied on.
  void noteRaised(Failure& failure);
  void wait(Transfer& transfer, Sync& sync);
  void waitForGpu(const cuda::Gpu* gpu, Sync& sync);
  std::vector<std::shared_ptr<Transfer>> unsettledTransfers();

  /// Recursive, because a storage may be destroyed in the middle of an operator.
  std::recursive_mutex mutex_;
  int recording_depth_ = 0;
  Host& host_;
  Runtime* outer_ = nullptr;
  std::shared_ptr<Caller> own_caller_;
  Metrics metrics_;
  Recorder recorder_;
  /// The one that the current Recording uses.
  Recorder* held_ = &recorder_;
  std::unique_ptr<Postponed> postponed_;
  std::shared_ptr<Caller> postponer_;
  std::atomic<int> captures_ = 0;
  std::atomic<DebugModes> modes_;
  /// Changes with each flush.
  std::atomic<uint32_t> cuts_ = 0;
  /// By id.
  std::vector<std::unique_ptr<Storage>> storages_;
  std::vector<uint32_t> free_ids_;
  std::vector<std::shared_ptr<Transfer>> transfers_;
  bool has_unseen_transfer_error_ = false;
  // Of the pending work.
  int64_t streamed_bytes_ = 0;
  bool is_deterministic_ = false;
  ThreadSettings settings_;

  // The latest tasks that have such work.
  uint64_t last_fallible_ = 0;
  uint64_t last_with_calls_ = 0;
  /// Whether a flush has left the wait for the executor to `afterOperator`.
  std::atomic<bool> is_far_ahead_ = false;

  std::vector<MemoryPool*> pools_held_for_fork_;
  /// The task of the latest wait.
  std::atomic<uint64_t> awaited_ = 0;
  bool is_orphan_ = false;
  /// In a forked child: up to here, the pending work is its parent's.
  Moment inherited_until_ = 0;

  // The executor thread's own.
  std::shared_ptr<Planner> planner_;
  ThreadSettings applied_settings_;
  Affinity applied_affinity_;
  Executor executor_;
};

}  // namespace weft
