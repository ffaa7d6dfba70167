#pragma once

#include <mutex>

#include "runtime/inspect/sync.h"
#include "runtime/record/recorder.h"
#include "runtime/run/executor.h"

namespace weft {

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

/// Lets any thread use the one recorder, and decides when its trace is flushed to the executor. It
/// serves all devices: the pending work is one device's, and is flushed when some comes for
/// another.
class Tracer : Immovable {
 public:
  explicit Tracer(Executor& executor);
  ~Tracer();

  Executor& executor() const { return executor_; }
  /// A nested tracer has one of its own, for whose failures its library call answers.
  Caller& caller() { return own_caller_ ? *own_caller_ : host_.caller(); }
  DebugModes modes() const { return modes_; }
  void setModes(DebugModes modes) { modes_ = modes; }

  /// On the current device.
  Storage* create(int64_t bytes);
  /// Null if no storage has this id.
  Storage* find(uint32_t id);
  void destroy(Storage* storage);

  /// Whether the calling thread is in a Recording.
  bool isRecording();
  /// Whether it is under a Capture.
  static bool hasCaptureOnThread();
  /// Whether it is, or its caller is capturing a StaticGraph.
  bool isCapturing() { return captureInUse() != nullptr; }
  /// Lets `extend` add to this caller's postponed work, or start some. The recorder is held
  /// meanwhile, and what is read from it stays valid until that work is recorded.
  void postpone(const std::function<void(std::unique_ptr<Postponed>&, Recorder&)>& extend);
  /// The device for which a Recording would start no flush.
  int pendingDevice();

  /// Starts the pending work, and then waits if the executor is far behind.
  void flush(FlushCause cause);
  /// The same, before or after a replay, and cheaply if there is none.
  void flushForReplay();
  /// Starts it, and no more.
  void flush(Sync& sync);
  /// Comes before an operator that makes `products` multiplications with the `bytes` of `weight`,
  /// and saves nothing for a gradient. Such work can run while the program records more, so it is
  /// started once enough of it is pending.
  void beforeProduct(const Storage& weight, int64_t bytes, int64_t products);
  /// The same for one that has a part in a gradient. Unless it is long and light, such work is
  /// started only at an optimizer's step, by when nothing is saved for a backward pass any more.
  void beforeTrainingProduct(const Storage& weight, int64_t products);
  void beforeOptimizerStep();
  /// A flush within an operator leaves it to `catchUp` to wait for the executor.
  bool isFarAhead() const { return is_far_ahead_.load(std::memory_order_relaxed); }
  void catchUp();

  // For waits. The last three may start the pending work, and give what has to be waited for.
  /// It guards the recorder and the storages' values. Nothing may wait while it is held.
  std::recursive_mutex& mutex() { return mutex_; }
  Recorder& recorder() { return recorder_; }
  /// Work that is not a trace, behind what has been flushed. Returns its ticket.
  uint64_t submit(std::function<void()> work);
  /// Sleeps until another thread has flushed the storage's value. Null if it has none.
  std::shared_ptr<Buffer> bufferOnceFlushed(const Storage& storage);
  /// Whether any that has been recorded has yet to run.
  bool hasLibraryCalls();
  uint64_t flushLibraryCalls(Sync& sync);
  uint64_t flushFallibleWork(Sync& sync);
  /// A storage that has no value gets zeros.
  std::shared_ptr<Buffer> flushValueOf(Storage& storage, Sync& sync);

 private:
  friend class Capture;
  friend class Recording;
  friend class StaticGraph;

  Recorder* captureInUse();
  void adoptStoragesOf(const Recorder& capture);
  ThreadSettings currentSettings() const;
  bool hasPendingCalls() const { return postponed_ || !recorder_.trace().calls.empty(); }
  std::unique_lock<std::recursive_mutex> lockForRecording(Caller& caller);
  bool isOverBudget() const;
  void recordPostponed();
  bool isWorthAHeadStart() const;
  uint64_t mostHeadStarts() const;
  void flushInOperator(FlushCause cause);
  void limitRunAhead(Sync& sync, uint64_t traces, bool interruptible);

  Executor& executor_;
  Host& host_ = executor_.host();
  Metrics& metrics_ = executor_.metrics();
  /// Recursive, because a storage may be destroyed in the middle of an operator.
  std::recursive_mutex mutex_;
  int recording_depth_ = 0;
  Recorder recorder_;
  std::shared_ptr<Caller> own_caller_;
  /// How many callers are capturing a StaticGraph.
  std::atomic<int> static_captures_ = 0;
  std::unique_ptr<Postponed> postponed_;
  std::shared_ptr<Caller> postponer_;
  std::atomic<DebugModes> modes_;
  /// By id.
  std::vector<std::unique_ptr<Storage>> storages_;
  std::vector<uint32_t> free_ids_;
  // Of the pending work.
  int64_t streamed_bytes_ = 0;
  int64_t products_ = 0;
  std::atomic<int64_t> training_products_ = 0;
  /// How long it has to be for a head start.
  size_t head_start_length_;
  /// The last weight, if it is being computed from narrower ones. A flush would store it, so the
  /// head start is due at the first operator after it has gone.
  const Storage* computed_weight_ = nullptr;
  bool is_head_start_due_ = false;
  bool is_deterministic_ = false;
  ThreadSettings settings_;
  /// By the head starts since any other flush.
  std::atomic<int64_t> retained_ahead_ = 0;
  /// How many traces may be waiting, to go by the last one.
  std::atomic<uint64_t> most_ahead_ = 0;
  // The latest tasks that have such work.
  uint64_t last_fallible_ = 0;
  uint64_t last_with_calls_ = 0;
  /// Changes with each flush.
  std::atomic<uint32_t> cuts_ = 0;
  std::atomic<bool> is_far_ahead_ = false;
};

/// Holds the recorder for the length of one operator, so that no flush falls inside it, and makes
/// it the thread's current one. It may be nested. Nothing may wait while one exists. The operator
/// is for the current device.
class Recording : Immovable {
 public:
  /// `name` is an Operator's. Without one, the nodes count as the last operator's.
  explicit Recording(Tracer& tracer, const char* name = nullptr);
  ~Recording();  // NOLINT(bugprone-exception-escape)

  Recorder& operator*() const { return *recorder_; }
  Recorder* operator->() const { return recorder_; }

 private:
  Tracer& tracer_;
  Recorder* outer_ = Recorder::current();
  Recorder* recorder_ = nullptr;
  std::optional<Stopwatch> stopwatch_;
};

/// While it exists, this thread's work goes to a recorder of its own, and never runs. It may use
/// only storages that are made meanwhile, and these lose their values at the end. Whatever would
/// need a value throws Uncapturable.
class Capture : Immovable {
 public:
  explicit Capture(Tracer& tracer);
  ~Capture();

 private:
  Tracer& tracer_;
  Recorder recorder_;
  Recorder* outer_ = Recorder::current();
};

}  // namespace weft
