#include "runtime/runtime.h"

#include <algorithm>
#include <new>
#include <utility>

#include "runtime/inspect/audit.h"
#include "runtime/memory/host_pool.h"
#include "runtime/run/run.h"
#include "runtime/run/transfer.h"
#include "support/debug.h"
#include "support/ownership.h"
#include "targets/cpu/team.h"
#include "targets/cuda/gpu.h"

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
/// How long the end of the process waits for work that nothing will read.
constexpr std::chrono::milliseconds kClosingTime{250};

/// Not the caller's: the threads of a backward pass share that, and may run side by side.
thread_local Recorder* capturing_recorder = nullptr;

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
    : host_(host), planner_(std::make_shared<Planner>(host, metrics_, std::move(cache_folder))) {}

Runtime::Runtime(Nested nested)
    : host_(nested.outer.host_),
      outer_(&nested.outer),
      own_caller_(std::make_shared<Caller>()),
      planner_(nested.outer.planner_),
      executor_(/*is_inline=*/true) {
  setModes({.audits = nested.outer.modes().audits});
}

Runtime::~Runtime() {
  if (!isNested()) return;
  outer_->metrics_.addWorkOf(metrics_);
  // Its library call answers for it.
  own_caller_->recover();
}

void Runtime::useCacheFolder(const std::filesystem::path& folder, bool is_read_only) {
  // A program that has not used the device gets no thread for this.
  if (executor_.lastSubmitted() == 0) {
    planner_->kernels().disk().moveTo(folder, is_read_only);
  } else {
    runOnExecutor([&] { planner_->kernels().disk().moveTo(folder, is_read_only); });
  }
}

ThreadSettings Runtime::currentSettings() const {
  return {host_.threadCount(), ThreadSettings::currentFloatMode()};
}

/// A trace is for one device, and runs under one set of settings. But callers that merely differ in
/// their counts of threads share the largest, or a loader's thread would cut the work of the
/// others.
std::unique_lock<std::recursive_mutex> Runtime::lockForRecording(Caller& caller) {
  std::unique_lock lock(mutex_);
  if (recording_depth_ > 0 || isCapturing()) return lock;
  const int device = currentDevice();
  const ThreadSettings settings = currentSettings();
  const int last_count = std::exchange(caller.thread_count, settings.thread_count);
  const bool moves = device != recorder_.device();
  if (!moves && settings == settings_) return lock;
  if (recorder_.length() > 0 || postponed_) {
    const bool keeps_count = last_count == 0 || last_count == settings.thread_count;
    if (!moves && keeps_count && settings.float_mode == settings_.float_mode) {
      settings_.thread_count = std::max(settings_.thread_count, settings.thread_count);
      return lock;
    }
    lock.unlock();
    Sync sync(*this, moves ? FlushCause::OtherDevice : FlushCause::Settings, Sync::Kind::Starts);
    limitRunAhead(sync, kMaxRunAhead + 1, /*interruptible=*/false);
    lock.lock();
    flushLocked(sync);
    is_far_ahead_ = true;
  }
  recorder_.setDevice(device);
  settings_ = settings;
  return lock;
}

bool Runtime::isRecording() {
  const std::scoped_lock lock(mutex_);
  return recording_depth_ > 0;
}

int Runtime::pendingDevice() {
  const std::scoped_lock lock(mutex_);
  return recorder_.device();
}

Runtime::Recording::Recording(Runtime& runtime, const char* name) : runtime_(runtime) {
  Caller& caller = runtime.caller();
  std::unique_lock lock = runtime.lockForRecording(caller);
  if (runtime.recording_depth_ == 0) {
    stopwatch_.emplace(runtime.metrics_, Counter::TraceNanoseconds);
    if (runtime.postponer_) runtime.recordPostponed();
    runtime.held_ = runtime.isCapturing() ? capturing_recorder : &runtime.recorder_;
    runtime.held_->beginTurn(caller);
    if (name != nullptr) runtime.held_->beginOperator(name);
    runtime.is_deterministic_ |= runtime.host_.wantsDeterminism();
  }
  ++runtime.recording_depth_;
  lock.release();
}

// NOLINTNEXTLINE(bugprone-exception-escape): what would make the flush refuse is ruled out first.
Runtime::Recording::~Recording() {
  const bool cuts = --runtime_.recording_depth_ == 0 && runtime_.held_ == &runtime_.recorder_ &&
                    runtime_.isOverBudget() && !runtime_.is_orphan_;
  stopwatch_.reset();
  runtime_.mutex_.unlock();
  if (cuts) runtime_.flushForBudget();
}

Runtime::Sync::Sync(Runtime& runtime, const Reason& reason, Kind kind)
    : runtime_(runtime), cause_(reason.cause), site_(runtime.host_.callSite()) {
  tally_.cause = toString(reason, site_);
  if (runtime.isCapturing()) throw Uncapturable("it needs " + tally_.cause);
  tally_.blocks = kind == Kind::Waits;
  tally_.count = 1;
  // Blocking is for finding errors, and must not add any. Nor must a setting or a full pool.
  const bool is_exempt = cause_ == FlushCause::Blocking || cause_ == FlushCause::Settings ||
                         cause_ == FlushCause::OutOfMemory;
  if (tally_.blocks && !is_exempt && runtime.caller().sync_bans > 0) {
    runtime.host_.refuseSync(tally_.cause + placeOf(site_) +
                             " would wait for the device, inside weft.forbid_sync()");
  }
  if (runtime.isNested()) return;

  span_ = runtime.host_.span(tally_.blocks ? "wait for" : "flush for", tally_.cause);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if a few bytes cannot be had.
Runtime::Sync::~Sync() {
  if (cause_ < FlushCause::Read && tally_.flushes == 0 && tally_.wait_nanoseconds == 0) return;
  tally_.file = std::move(site_.file);
  tally_.line = site_.line;
  runtime_.metrics_.addSyncs(std::move(tally_));
}

Runtime::Capture::Capture(Runtime& runtime) : runtime_(runtime) {
  const std::scoped_lock lock(runtime.mutex_);
  if (runtime.isCapturing()) throw Uncapturable("it calls another compiled function");
  recorder_.setDevice(currentDevice());
  capturing_recorder = &recorder_;
  ++runtime.captures_;
}

Runtime::Capture::~Capture() {
  const std::scoped_lock lock(runtime_.mutex_);
  for (const std::unique_ptr<Storage>& storage : runtime_.storages_) {
    if (storage && &storage->home() == &recorder_) runtime_.recorder_.adopt(*storage);
  }
  capturing_recorder = nullptr;
  --runtime_.captures_;
}

bool Runtime::isCapturing() const { return captures_ > 0 && capturing_recorder != nullptr; }

void Runtime::postpone(const std::function<void(std::unique_ptr<Postponed>&, Recorder&)>& extend) {
  if (isCapturing()) throw Uncapturable("it has a size that depends on data");
  const std::unique_lock lock = lockForRecording(caller());
  const Stopwatch stopwatch(metrics_, Counter::TraceNanoseconds);
  if (postponer_.get() != &caller()) {
    recordPostponed();
    postponer_ = caller().shared_from_this();
    recorder_.beginTurn(*postponer_);
  }
  extend(postponed_, recorder_);
}

void Runtime::recordPostponed() {
  if (const std::unique_ptr<Postponed> work = std::move(postponed_)) work->record(recorder_);
  postponer_.reset();
}

bool Runtime::isOverBudget() const {
  return recorder_.length() > (recorder_.endsWithCall() ? kSoftTraceLength : kHardTraceLength) ||
         recorder_.retainedBytes() > kMaxRetainedBytes;
}

template <typename Work>
uint64_t Runtime::submit(const ThreadSettings& settings, Work work) {
  auto task = [this, settings, affinity = Affinity::ofThisThread(),
               work = std::move(work)]() mutable {
    if (!isNested() && (settings != applied_settings_ || affinity != applied_affinity_)) {
      host_.setUpExecutorThread(settings, affinity);
      applied_settings_ = settings;
      applied_affinity_ = affinity;
    }
    work();
  };
  return executor_.submit(std::make_unique<FunctionTask<decltype(task)>>(std::move(task)));
}

void Runtime::checkNotOrphan() const {
  if (is_orphan_) {
    throw std::runtime_error(
        "weft cannot use a GPU in a process that was forked after its parent had used one. "
        "Use the 'spawn' start method (for a DataLoader, multiprocessing_context='spawn'), or keep "
        "the child's tensors on the CPU.");
  }
}

void Runtime::flushLocked(Sync& sync) {
  ensure(recording_depth_ == 0, "a flush in the middle of an operator");
  recordPostponed();
  if (recorder_.length() == 0) return;
  checkNotOrphan();
  streamed_bytes_ = 0;
  const uint64_t ticket = executor_.lastSubmitted() + 1;
  if (recorder_.mayFail()) last_fallible_ = ticket;
  Trace trace = recorder_.cut(ticket);
  trace.is_deterministic = std::exchange(is_deterministic_, false);
  if (trace.outputs.empty() && trace.checks.empty() && trace.calls.empty()) return;
  if (!trace.calls.empty()) last_with_calls_ = ticket;
  metrics_.add(Counter::Flushes);
  ++sync.tally_.flushes;
  if (isDebugging(DebugLevel::Flushes) && !isNested()) {
    debugPrint("flushing " + std::to_string(trace.operators.size()) + " operators for " +
               sync.tally_.cause + placeOf(sync.site_));
  }
  if (sync.tally_.blocks) awaited_ = ticket;
  // The waits of a nested runtime are not the program's.
  if (!isNested()) trace.is_awaited = [this, ticket] { return awaited_ >= ticket; };
  trace.site = sync.site_;
  trace.has_head_start = sync.cause_ == FlushCause::HeadStart || sync.cause_ == FlushCause::Replay;
  submit(settings_, [this, device = recorder_.device(), trace = std::move(trace)]() mutable {
    const OnDevice on_device(device);
    if (!trace.comparisons.empty()) audit(trace, *planner_, host_);
    execute(trace, *planner_, host_, metrics_);
  });
  ++cuts_;
  cuts_.notify_all();
}

void Runtime::flush(Sync& sync) {
  const std::scoped_lock lock(mutex_);
  flushLocked(sync);
}

int64_t Runtime::waitQuietly(uint64_t ticket, bool interruptible) {
  if (is_orphan_) return 0;
  int64_t nanoseconds = 0;
  if (!executor_.isDone(ticket)) {
    const Stopwatch stopwatch(metrics_, Counter::WaitNanoseconds);
    const Team::WaitingThread waiting;
    awaited_ = ticket;
    host_.block([&] {
      while (!executor_.wait(ticket, kInterruptInterval)) {
        if (interruptible) host_.checkInterrupt();
      }
    });
    nanoseconds = stopwatch.nanoseconds();
  }
  recorder_.noteFinished(ticket);
  return nanoseconds;
}

/// The executor is done with a task once it has launched all its work.
void Runtime::waitForGpu(const cuda::Gpu* gpu, Sync& sync) {
  if (gpu == nullptr || is_orphan_ || isNested() || staysOnDevice(sync.cause_) || gpu->isIdle()) {
    return;
  }
  const Stopwatch stopwatch(metrics_, Counter::WaitNanoseconds);
  host_.block([&] { gpu->synchronize([&] { host_.checkInterrupt(); }); });
  sync.tally_.wait_nanoseconds += stopwatch.nanoseconds();
}

void Runtime::wait(uint64_t ticket, Sync& sync) {
  checkNotOrphan();
  sync.tally_.wait_nanoseconds += waitQuietly(ticket, /*interruptible=*/true);
  waitForGpu(currentGpu(), sync);
  if (!isNested()) host_.afterWait();
  if (caller().hasFailed()) raiseFailure();
}

void Runtime::raiseFailure() {
  Caller& caller = this->caller();
  std::shared_ptr<Failure> failure;
  uint64_t ticket = 0;
  {
    Sync recovery(*this, FlushCause::Failure, Sync::Kind::Starts);
    flush(recovery);
    drain(/*interruptible=*/true);
    // The executor clears the failure itself, after it has been through all that was recorded.
    const std::scoped_lock lock(mutex_);
    flushLocked(recovery);
    ticket = submit(currentSettings(), [&] { failure = caller.recover(); });
    recorder_.noteFailure(ticket);
  }
  waitQuietly(ticket);
  if (!failure) return;
  noteRaised(*failure);
  std::rethrow_exception(failure->error);
}

void Runtime::noteRaised(Failure& failure) {
  {
    const std::scoped_lock lock(mutex_);
    failure.raised_at = recorder_.now();
    recorder_.noteFailure(executor_.lastSubmitted());
  }
  if (!isNested()) host_.afterFailure(failure);
}

void Runtime::wait(Transfer& transfer, Sync& sync) {
  const Stopwatch stopwatch(metrics_, Counter::WaitNanoseconds);
  host_.block([&] {
    while (!transfer.wait(kInterruptInterval)) {
      checkNotOrphan();
      host_.checkInterrupt();
    }
  });
  sync.tally_.wait_nanoseconds += stopwatch.nanoseconds();
  transfer.finish();
}

std::vector<std::shared_ptr<Transfer>> Runtime::unsettledTransfers() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(transfers_, [](const auto& transfer) { return transfer->isSettled(); });
  return transfers_;
}

void Runtime::track(std::shared_ptr<Transfer> transfer) {
  const std::scoped_lock lock(mutex_);
  unsettledTransfers();
  transfers_.push_back(std::move(transfer));
}

void Runtime::await(Transfer& transfer) {
  Sync sync(*this, FlushCause::Collective);
  wait(transfer, sync);
}

void Runtime::finishTransfers() {
  if (is_orphan_) return;
  std::string first_error;
  for (const std::shared_ptr<Transfer>& transfer : unsettledTransfers()) {
    if (transfer->awaited == Transfer::Awaited::Never) continue;
    host_.block([&] {
      while (!transfer->wait(kInterruptInterval)) host_.checkInterrupt();
    });
    try {
      if (!transfer->isSettled()) transfer->finish();
    } catch (const std::exception&) {
      if (first_error.empty()) first_error = messageOf(std::current_exception());
    }
  }
  if (first_error.empty()) return;
  debugPrint("a collective failed, and no wait was left to raise that: " + first_error);
  has_unseen_transfer_error_ = true;
}

void Runtime::flush(FlushCause cause) {
  Sync sync(*this, cause, Sync::Kind::Starts);
  flush(sync);
  limitRunAhead(sync, kMaxRunAhead, /*interruptible=*/true);
}

/// An operator may be half recorded, so the wait that can be interrupted comes after it.
void Runtime::flushForBudget() {
  Sync sync(*this, FlushCause::Budget, Sync::Kind::Starts);
  flush(sync);
  limitRunAhead(sync, kMaxRunAhead + 1, /*interruptible=*/false);
  is_far_ahead_ = true;
}

void Runtime::limitRunAhead(Sync& sync, uint64_t traces, bool interruptible) {
  const uint64_t last = executor_.lastSubmitted();
  if (last > traces) sync.tally_.wait_nanoseconds += waitQuietly(last - traces, interruptible);
}

void Runtime::beforeStreaming(int64_t bytes) {
  if (isCapturing()) return;
  std::unique_lock lock(mutex_);
  if (recording_depth_ == 0 && !is_orphan_ && recorder_.length() >= kHeadStartLength &&
      streamed_bytes_ >= kHeadStartBytes) {
    lock.unlock();
    flush(FlushCause::HeadStart);
    lock.lock();
  }
  streamed_bytes_ += bytes;
}

void Runtime::synchronize(const Reason& reason) {
  Sync sync(*this, reason);
  flush(sync);
  wait(executor_.lastSubmitted(), sync);
  for (const cuda::Gpu* gpu : openGpus()) waitForGpu(gpu, sync);
  for (const std::shared_ptr<Transfer>& transfer : unsettledTransfers()) {
    if (transfer->awaited == Transfer::Awaited::BySync) wait(*transfer, sync);
  }
}

void Runtime::pause() {
  // One lowering may call another.
  if (isRecording()) return;
  if (modes().blocks) synchronize(FlushCause::Blocking);
  if (!is_far_ahead_ || isCapturing()) return;
  Sync sync(*this, FlushCause::Budget, Sync::Kind::Starts);
  limitRunAhead(sync, kMaxRunAhead, /*interruptible=*/true);
  is_far_ahead_ = false;
  // It has been counted with its flush.
  sync.tally_.count = 0;
}

void Runtime::drain(bool interruptible) { waitQuietly(executor_.lastSubmitted(), interruptible); }

void Runtime::finishLibraryCalls() {
  std::unique_lock lock(mutex_);
  const auto has_calls = [&] { return postponed_ || !recorder_.trace().calls.empty(); };
  const bool is_done = !has_calls() && executor_.isDone(last_with_calls_);
  if (is_orphan_ || (is_done && !isCapturing())) return;
  lock.unlock();
  Sync sync(*this, FlushCause::Settings);
  lock.lock();
  if (has_calls()) flushLocked(sync);
  const uint64_t ticket = last_with_calls_;
  lock.unlock();
  sync.tally_.wait_nanoseconds += waitQuietly(ticket, /*interruptible=*/true);
}

void Runtime::finish() {
  if (is_orphan_) return;
  uint64_t ticket = 0;
  {
    Sync sync(*this, FlushCause::Sync, Sync::Kind::Starts);
    const std::scoped_lock lock(mutex_);
    if (recorder_.now() == inherited_until_) return;
    recordPostponed();
    if (recorder_.mayFail()) flushLocked(sync);
    ticket = last_fallible_;
  }
  waitQuietly(ticket, /*interruptible=*/true);
  host_.afterWait();
  finishTransfers();
}

bool Runtime::close() {
  if (is_orphan_) return false;
  const uint64_t last = executor_.lastSubmitted();
  executor_.wait(last, kClosingTime);
  host_.is_closing = true;
  waitQuietly(last);
  return reportUnseenFailures();
}

bool Runtime::reportUnseenFailures() const {
  return Failure::reportUnseen() || has_unseen_transfer_error_;
}

bool Runtime::isIdle() {
  return executor_.isDone(executor_.lastSubmitted()) &&
         std::ranges::all_of(openGpus(), &cuda::Gpu::isIdle);
}

bool Runtime::isUndone(const Storage& storage, const Failure& failure) {
  const std::scoped_lock lock(mutex_);
  return storage.followsFailure(failure) || recorder_.causeOfLoss(storage) != nullptr;
}

Memory Runtime::fetch(Storage& storage, const Reason& reason) {
  Sync sync(*this, reason);
  return fetch(storage, sync);
}

Memory Runtime::fetch(Storage& storage, Sync& sync) {
  const OnDevice on_device(storage.device());
  if (storage.awaitsFiller()) {
    const Recording recorder(*this);
    recorder->assign(storage, recorder->contents(storage, DType::U8));
  }
  std::shared_ptr<Buffer> buffer;
  {
    const std::scoped_lock lock(mutex_);
    ensure(recording_depth_ == 0, "a wait in the middle of an operator");
    recordPostponed();
    if (storage.isPending()) flushLocked(sync);
    if (!storage.hasValue()) {
      recorder_.relocate(storage, MemoryPool::current().allocateZeros(storage.bytes()));
    }
    buffer = storage.buffer();
  }
  wait(buffer->ticket, sync);
  if (buffer->skipped_write.cause) raiseSkippedWrite(storage, buffer->skipped_write);
  if (Transfer* transfer = Transfer::filling(buffer->memory)) wait(*transfer, sync);
  return buffer->contents();
}

void Runtime::raiseSkippedWrite(const Storage& storage, const SkippedWrite& skipped_write) {
  Failure& cause = *skipped_write.cause;
  if (!cause.is_raised && cause.caller.expired()) {
    // Its thread has ended, so this one takes its place.
    drain(/*interruptible=*/true);
    const std::exception_ptr error = skipped_write.takeError();
    noteRaised(cause);
    std::rethrow_exception(error);
  }
  if (!skipped_write.isUsable()) std::rethrow_exception(skipped_write.takeError());
  const std::scoped_lock lock(mutex_);
  if (recorder_.causeOfLoss(storage) != nullptr) std::rethrow_exception(cause.error_of_loss);
}

Memory Runtime::fetchOnceFlushed(Storage& storage) {
  const OnDevice on_device(storage.device());
  std::shared_ptr<Buffer> buffer;
  host_.block([&] {
    std::unique_lock lock(mutex_);
    while (storage.isPending() || (postponed_ && !storage.hasValue())) {
      const uint32_t seen = cuts_;
      lock.unlock();
      cuts_.wait(seen);
      lock.lock();
    }
    buffer = storage.buffer();
    lock.unlock();
    while (buffer && !executor_.wait(buffer->ticket, kInterruptInterval)) {
    }
  });
  if (!buffer) return MemoryPool::current().allocateZeros(storage.bytes());
  try {
    if (Transfer* transfer = Transfer::filling(buffer->memory))
      host_.block([&] { transfer->finish(); });
  } catch (const std::exception&) {
    return nullptr;
  }
  return buffer->skipped_write.isUsable() ? buffer->memory : nullptr;
}

Memory Runtime::fetchForWriting(Storage& storage, Sync& sync) {
  const OnDevice on_device(storage.device());
  flush(sync);
  wait(executor_.lastSubmitted(), sync);
  const Memory shared = fetch(storage, sync);
  const std::scoped_lock lock(mutex_);
  // The two owners are the storage's buffer and `shared`.
  const bool is_unshared = hasOwners(storage.buffer(), 1) && hasOwners(shared, 2);
  Memory own =
      is_unshared ? shared : MemoryPool::current().allocateCopy(shared.get(), storage.bytes());
  // Even in place it takes a new buffer, which leaves behind any skipped_write and packed forms.
  recorder_.relocate(storage, own);
  return own;
}

void Runtime::runOnExecutor(const std::function<void()>& work) {
  std::exception_ptr error;
  uint64_t ticket = 0;
  // The wait for the work itself cannot be interrupted.
  drain(/*interruptible=*/true);
  {
    const std::scoped_lock lock(mutex_);
    checkNotOrphan();
    ticket = submit(currentSettings(), [&] {
      const Stopwatch stopwatch(metrics_, Counter::ExecuteNanoseconds);
      try {
        work();
      } catch (...) {
        error = std::current_exception();
      }
    });
  }
  waitQuietly(ticket);
  if (!isNested()) host_.afterWait();
  if (error) std::rethrow_exception(error);
}

Memory Runtime::allocate(int64_t bytes) {
  try {
    return MemoryPool::current().allocate(bytes);
  } catch (...) {
    const bool can_wait = !isRecording() && !isCapturing() && !is_orphan_;
    if (!can_wait || !host_.isOutOfMemory(std::current_exception())) throw;
  }
  synchronize(FlushCause::OutOfMemory);
  return MemoryPool::current().allocate(bytes);
}

Storage* Runtime::create(int64_t bytes) {
  checkNotOrphan();
  const std::scoped_lock lock(mutex_);
  Recorder& home = isCapturing() ? *capturing_recorder : recorder_;
  const int device = currentDevice();
  if (&home != &recorder_ && home.device() != device) throw Uncapturable("it uses several GPUs");
  if (free_ids_.empty()) {
    free_ids_.push_back(static_cast<uint32_t>(storages_.size()));
    storages_.emplace_back();
  }
  const uint32_t id = free_ids_.back();
  storages_[id] = std::make_unique<Storage>(bytes, id, device, home);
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
  storage->home().forget(*storage);
  owner = std::move(storages_[storage->id()]);
  free_ids_.push_back(owner->id());
}

void Runtime::beforeFork() {
  mutex_.lock();
  while (openGpus().empty() && !executor_.isDone(executor_.lastSubmitted())) {
    // A task may need the lock, to destroy a storage.
    mutex_.unlock();
    executor_.wait(executor_.lastSubmitted(), kInterruptInterval);
    mutex_.lock();
  }
  pools_held_for_fork_ = {&HostPool::instance()};
  std::ranges::copy(openGpus(), std::back_inserter(pools_held_for_fork_));
  for (MemoryPool* pool : pools_held_for_fork_) pool->mutex().lock();
  metrics_.mutex().lock();
}

void Runtime::afterFork(bool in_child) {
  metrics_.mutex().unlock();
  for (MemoryPool* pool : pools_held_for_fork_) pool->mutex().unlock();
  if (!in_child) {
    mutex_.unlock();
    return;
  }
  // A recursive mutex knows its owner by a thread id, which the child does not inherit.
  new (&mutex_) std::recursive_mutex();
  Failure::forgetAll();
  inherited_until_ = recorder_.now();
  is_orphan_ = !openGpus().empty();
  executor_.forgetThread();
  applied_settings_ = {};
  for (const std::shared_ptr<Transfer>& transfer : transfers_) {
    transfer->fail(std::make_exception_ptr(std::runtime_error(
                       "this process was forked while a collective was filling this tensor. Call "
                       "weft.sync(wait=True) before the fork.")),
                   /*is_raised=*/true);
  }
}

}  // namespace weft
