#include "runtime/runtime.h"

#include <array>
#include <cstring>
#include <new>
#include <utility>

#include "runtime/debug.h"
#include "runtime/execution.h"
#include "runtime/ownership.h"

namespace weft {
namespace {

/// Past the first length, a trace ends at the next library call, across which little fuses anyway.
constexpr size_t kSoftTraceLength = 8192;
constexpr size_t kHardTraceLength = 49152;
constexpr int64_t kMaxRetainedBytes = int64_t{128} << 20;
/// Enough work to be worth a cut, and enough recording to run it during.
constexpr int64_t kHeadStartBytes = int64_t{4} << 20;
constexpr size_t kHeadStartLength = 256;
/// One trace running and one ready keeps the executor busy; more would only hold memory.
constexpr uint64_t kMaxRunAhead = 2;
constexpr std::chrono::milliseconds kInterruptInterval{50};

std::string nameOf(FlushCause cause) {
  constexpr std::array kNames{
      "a sync",   "a read", "the budget", "a head start", "an operator that runs at once",
      "a failure"};
  return kNames[static_cast<size_t>(cause)];
}

/// Threads that are waiting for an executor, and so leave their cores to it.
std::atomic<int> waiting_threads = 0;

struct Waiting {
  Waiting() { ++waiting_threads; }
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;
  ~Waiting() { --waiting_threads; }
};

/// For work that has a head start on the program. Of two threads, one is the program's until it
/// waits: a team would spend its time waiting for the member that shares that core.
class PoliteHost final : public Host {
 public:
  explicit PoliteHost(Host& host) : host_(host) {}

  int threadCount() const override { return host_.threadCount(); }
  void runOnTeam(const std::function<void(int, int)>& worker) override {
    if (threadCount() == 2 && waiting_threads == 0) {
      worker(0, 1);
    } else {
      host_.runOnTeam(worker);
    }
  }

 private:
  Host& host_;
};

template <typename Work>
class FunctionTask : public Executor::Task {
 public:
  explicit FunctionTask(Work work) : work_(std::move(work)) {}
  void run() noexcept override { work_(); }

 private:
  Work work_;
};

}  // namespace

Runtime::Runtime(Host& host, std::filesystem::path cache_folder)
    : host_(host), planner_(std::make_unique<Planner>(host, metrics_, std::move(cache_folder))) {}

Runtime::~Runtime() = default;

Runtime::Recording::Recording(Runtime& runtime) : runtime_(runtime) {
  std::unique_lock lock(runtime.mutex_);
  if (runtime.recording_depth_ == 0) {
    stopwatch_.emplace(runtime.metrics_, Counter::TraceNanoseconds);
    runtime.recorder_.beginTurn(runtime.host_.caller());
  }
  ++runtime.recording_depth_;
  lock.release();
}

// NOLINTNEXTLINE(bugprone-exception-escape): what would make the flush refuse is ruled out first.
Runtime::Recording::~Recording() {
  const bool cuts =
      --runtime_.recording_depth_ == 0 && runtime_.isOverBudget() && !runtime_.is_orphan_;
  if (cuts) runtime_.flushLocked(FlushCause::Budget);
  stopwatch_.reset();
  runtime_.mutex_.unlock();
  if (cuts) runtime_.limitRunAhead();
}

bool Runtime::isOverBudget() const {
  return recorder_.length() > (recorder_.endsWithCall() ? kSoftTraceLength : kHardTraceLength) ||
         recorder_.retainedBytes() > kMaxRetainedBytes;
}

template <typename Work>
uint64_t Runtime::submit(Work work) {
  auto task = [this, threads = host_.threadCount(), work = std::move(work)]() mutable {
    if (std::exchange(thread_count_, threads) != threads) host_.setUpExecutorThread();
    work();
  };
  return executor_.submit(std::make_unique<FunctionTask<decltype(task)>>(std::move(task)));
}

void Runtime::checkNotOrphan() const {
  if (is_orphan_) {
    throw std::runtime_error(
        "weft cannot run work in a process that was forked after its parent had used the device. "
        "Use the 'spawn' start method, or keep the child's tensors on the CPU.");
  }
}

void Runtime::flushLocked(FlushCause cause) {
  ensure(recording_depth_ == 0, "a flush in the middle of an operator");
  if (recorder_.length() == 0) return;
  checkNotOrphan();
  streamed_bytes_ = 0;
  Trace trace = recorder_.cut(executor_.lastSubmitted() + 1);
  if (trace.outputs.empty() && trace.checks.empty() && trace.calls.empty()) return;
  metrics_.add(Counter::Flushes);
  if (isDebugging(DebugLevel::Flushes)) {
    debugPrint("flushing " + std::to_string(trace.graph.size()) + " nodes for " + nameOf(cause));
  }
  submit([this, cause, trace = std::move(trace)]() mutable {
    PoliteHost polite(host_);
    execute(trace, *planner_, cause == FlushCause::HeadStart ? polite : host_, metrics_);
  });
}

void Runtime::limitRunAhead() {
  const uint64_t last = executor_.lastSubmitted();
  if (last > kMaxRunAhead) waitQuietly(last - kMaxRunAhead);
}

void Runtime::waitQuietly(uint64_t ticket, bool interruptible) {
  if (executor_.isDone(ticket) || is_orphan_) return;
  const Stopwatch stopwatch(metrics_, Counter::WaitNanoseconds);
  const Waiting waiting;
  host_.block([&] {
    while (!executor_.wait(ticket, kInterruptInterval)) {
      if (interruptible) host_.checkInterrupt();
    }
  });
}

void Runtime::wait(uint64_t ticket) {
  if (!executor_.isDone(ticket)) checkNotOrphan();
  waitQuietly(ticket, /*interruptible=*/true);
  Caller& caller = host_.caller();
  if (!caller.hasFailed() || is_orphan_) return;

  // The executor clears the failure itself, after it has dropped all that was recorded until now.
  std::exception_ptr error;
  {
    const std::scoped_lock lock(mutex_);
    flushLocked(FlushCause::Failure);
    ticket = submit([&] { error = caller.recover(); });
  }
  waitQuietly(ticket);
  if (error) std::rethrow_exception(error);
}

void Runtime::flush(FlushCause cause) {
  {
    const std::scoped_lock lock(mutex_);
    flushLocked(cause);
  }
  limitRunAhead();
}

void Runtime::beforeStreaming(int64_t bytes) {
  std::unique_lock lock(mutex_);
  const bool starts = recording_depth_ == 0 && !is_orphan_ &&
                      recorder_.length() >= kHeadStartLength && streamed_bytes_ >= kHeadStartBytes;
  if (starts) flushLocked(FlushCause::HeadStart);
  streamed_bytes_ += bytes;
  lock.unlock();
  if (starts) limitRunAhead();
}

void Runtime::synchronize(FlushCause cause) {
  {
    const std::scoped_lock lock(mutex_);
    flushLocked(cause);
  }
  wait(executor_.lastSubmitted());
}

void Runtime::drain() { waitQuietly(executor_.lastSubmitted()); }

void Runtime::finish() {
  if (is_orphan_) return;
  Caller& caller = host_.caller();
  {
    const std::scoped_lock lock(mutex_);
    if (recorder_.mayFail()) flushLocked(FlushCause::Sync);
  }
  drain();
  caller.reportUnraised();
}

bool Runtime::isIdle() { return executor_.isDone(executor_.lastSubmitted()); }

Memory Runtime::fetch(Storage& storage, FlushCause cause) {
  std::shared_ptr<Buffer> buffer;
  {
    const std::scoped_lock lock(mutex_);
    ensure(recording_depth_ == 0, "a wait in the middle of an operator");
    if (storage.isPending()) flushLocked(cause);
    if (!storage.hasValue()) {
      recorder_.assign(storage, MemoryPool::instance().allocateZeros(storage.bytes()), DType::U8);
    }
    buffer = storage.buffer();
  }
  wait(buffer->ticket);
  if (const std::exception_ptr error = buffer->omission.errorFor(host_.caller())) {
    std::rethrow_exception(error);
  }
  return buffer->contents();
}

Memory Runtime::fetchForWriting(Storage& storage) {
  synchronize(FlushCause::ImmediateOperator);
  const Memory shared = fetch(storage, FlushCause::ImmediateOperator);
  const std::scoped_lock lock(mutex_);
  // The two owners are the storage's buffer and `shared`.
  const bool is_unshared = hasOwners(storage.buffer(), 1) && hasOwners(shared, 2);
  Memory own = shared;
  if (!is_unshared) {
    own = MemoryPool::instance().allocate(storage.bytes());
    std::memcpy(own.get(), shared.get(), storage.bytes());
  }
  // Even in place it takes a new buffer, which leaves behind any omission and packed forms.
  Recorder::relocate(storage, own);
  return own;
}

void Runtime::runOnExecutor(const std::function<void()>& work) {
  std::exception_ptr error;
  uint64_t ticket = 0;
  {
    const std::scoped_lock lock(mutex_);
    checkNotOrphan();
    ticket = submit([&] {
      const Stopwatch stopwatch(metrics_, Counter::ExecuteNanoseconds);
      try {
        work();
      } catch (...) {
        error = std::current_exception();
      }
    });
  }
  waitQuietly(ticket);
  if (error) std::rethrow_exception(error);
}

Storage* Runtime::create(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (free_ids_.empty()) {
    free_ids_.push_back(static_cast<uint32_t>(storages_.size()));
    storages_.emplace_back();
  }
  const uint32_t id = free_ids_.back();
  storages_[id] = std::make_unique<Storage>(bytes, id);
  free_ids_.pop_back();
  return storages_[id].get();
}

Storage* Runtime::find(uint32_t id) {
  const std::scoped_lock lock(mutex_);
  return id < storages_.size() ? storages_[id].get() : nullptr;
}

void Runtime::destroy(Storage* storage) {
  std::unique_ptr<Storage> owner;  // Its memory is freed outside the lock.
  const std::scoped_lock lock(mutex_);
  recorder_.forget(*storage);
  owner = std::move(storages_[storage->id()]);
  free_ids_.push_back(owner->id());
}

void Runtime::beforeFork() {
  mutex_.lock();
  MemoryPool::instance().mutex().lock();
}

void Runtime::afterFork(bool in_child) {
  MemoryPool::instance().mutex().unlock();
  if (!in_child) {
    mutex_.unlock();
    return;
  }
  // A recursive mutex knows its owner by a thread id, which the child does not inherit.
  new (&mutex_) std::recursive_mutex();
  is_orphan_ = executor_.lastSubmitted() > 0;
}

}  // namespace weft
