#include "runtime/record/tracer.h"

#include <algorithm>

#include "support/debug.h"

namespace weft {
namespace {

/// Past the first length, a trace ends at the next library call, across which little fuses anyway.
constexpr size_t kSoftTraceLength = 8192;
constexpr size_t kHardTraceLength = 49152;
constexpr int64_t kMaxRetainedBytes = int64_t{128} << 20;
/// Enough work to be worth a cut, and enough recording to run it during.
constexpr int64_t kHeadStartBytes = int64_t{4} << 20;
constexpr size_t kHeadStartLength = 128;
/// Until the first cut, the executor has nothing to do.
constexpr size_t kFirstHeadStartLength = 48;
/// A core makes this many multiplications in the time that it reads a byte from memory.
constexpr int64_t kProductsPerByte = 16;
/// Beside more work than this for each node, recording takes too little time to be worth a cut.
constexpr int64_t kMaxProductsPerNode = int64_t{16} << 20;
/// These take longer than waking the executor does.
constexpr int64_t kHeadStartTrainingProducts = int64_t{4} << 20;
/// With gradients, a cut stores all that is saved. That pays only where many small products take
/// about as long to record as to run.
constexpr size_t kLongTrainingLength = 1024;
constexpr int64_t kMaxTrainingProductsPerNode = int64_t{512} << 10;
/// A program that is let run on leaves its core in one piece.
constexpr uint64_t kMaxHeadStarts = 32;
/// One trace running and one ready keeps the executor busy; more would only hold memory.
constexpr uint64_t kMaxRunAhead = 2;
/// But the program takes a core from the team each time that it wakes, which is too dear for a
/// trace of a few operators.
constexpr size_t kShortTraceLength = 64;
constexpr uint64_t kMaxShortTraces = 32;

/// How many such traces may be waiting. Each may be all that keeps its inputs alive.
uint64_t mostAheadLike(const Trace& trace) {
  if (std::cmp_greater(trace.graph.size(), kShortTraceLength)) return kMaxRunAhead;
  int64_t read = 0;
  for (NodeId id = 0; id < trace.graph.size(); ++id)
    read += trace.graph[id].op == Op::Input ? trace.graph.byteCount(id) : 0;
  return std::clamp<uint64_t>(kMaxRetainedBytes / std::max<int64_t>(read, 1), kMaxRunAhead,
                              kMaxShortTraces);
}

}  // namespace

Tracer::Tracer(Executor& executor)
    : executor_(executor),
      recorder_(host_, executor.target().capabilities, executor.finished()),
      own_caller_(executor.isNested() ? std::make_shared<Caller>() : nullptr),
      head_start_length_(kFirstHeadStartLength) {}

Tracer::~Tracer() {
  if (own_caller_) own_caller_->recover();
}

Storage* Tracer::create(int64_t bytes) {
  executor_.checkNotInBadFork();
  const std::scoped_lock lock(mutex_);
  Recorder* const capture = captureInUse();
  Recorder& home = capture != nullptr ? *capture : recorder_;
  const int device = currentDevice();
  if (&home != &recorder_ && home.device() != device) throw Uncapturable("it uses several GPUs");
  if (free_ids_.empty()) {
    free_ids_.push_back(static_cast<uint32_t>(storages_.size()));
    storages_.emplace_back();
  }
  const uint32_t id = free_ids_.back();
  storages_[id] = std::make_unique<Storage>(bytes, id, device, home);
  free_ids_.pop_back();
  if (capture != nullptr) capture->owned_ids.push_back(id);
  return storages_[id].get();
}

Storage* Tracer::find(uint32_t id) {
  const std::scoped_lock lock(mutex_);
  return id < storages_.size() ? storages_[id].get() : nullptr;
}

void Tracer::destroy(Storage* storage) {
  std::unique_ptr<Storage> owner;  // Its memory is freed outside the lock.
  const std::scoped_lock lock(mutex_);
  if (--storage->holders > 0) return;
  storage->home().forget(*storage);
  if (storage == computed_weight_) {
    computed_weight_ = nullptr;
    is_head_start_due_ = isWorthAHeadStart();
  }
  owner = std::move(storages_[storage->id()]);
  free_ids_.push_back(owner->id());
}

ThreadSettings Tracer::currentSettings() const {
  return {host_.threadCount(), ThreadSettings::currentFloatMode()};
}

/// A trace is for one device, and runs under one set of settings. But callers that merely differ in
/// their counts of threads share the largest, or a loader's thread would cut the work of the
/// others.
std::unique_lock<std::recursive_mutex> Tracer::lockForRecording(Caller& caller) {
  std::unique_lock lock(mutex_);
  if (recording_depth_ > 0 || isCapturing()) return lock;
  if (std::exchange(is_head_start_due_, false)) {
    lock.unlock();
    flushInOperator(FlushCause::HeadStart);
    lock.lock();
  }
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
    flush(sync);
    is_far_ahead_ = true;
  }
  recorder_.setDevice(device);
  settings_ = settings;
  return lock;
}

bool Tracer::isRecording() {
  const std::scoped_lock lock(mutex_);
  return recording_depth_ > 0;
}

int Tracer::pendingDevice() {
  const std::scoped_lock lock(mutex_);
  return recorder_.device();
}

bool Tracer::hasCaptureOnThread() {
  const Recorder* recorder = Recorder::current();
  return recorder != nullptr && recorder->is_capture && !recorder->borrows;
}

Recorder* Tracer::captureInUse() {
  if (hasCaptureOnThread()) return Recorder::current();
  return static_captures_.load(std::memory_order_relaxed) > 0 ? caller().capture.load() : nullptr;
}

void Tracer::adoptStoragesOf(const Recorder& capture) {
  const std::scoped_lock lock(mutex_);
  for (const uint32_t id : capture.owned_ids) {
    const std::unique_ptr<Storage>& storage = storages_[id];
    if (storage && &storage->home() == &capture) recorder_.adopt(*storage);
  }
  // Some are pending no longer.
  ++cuts_;
  cuts_.notify_all();
}

Recording::Recording(Tracer& tracer, const char* name) : tracer_(tracer) {
  Caller& caller = tracer.caller();
  std::unique_lock lock = tracer.lockForRecording(caller);
  recorder_ = tracer.captureInUse();
  if (recorder_ == nullptr) recorder_ = &tracer.recorder_;
  if (tracer.recording_depth_ == 0) {
    stopwatch_.emplace(tracer.metrics_, Counter::TraceNanoseconds);
    if (tracer.postponer_ && !recorder_->is_capture) tracer.recordPostponed();
    recorder_->beginTurn(caller);
    if (name != nullptr) recorder_->beginOperator(name);
    tracer.is_deterministic_ |= !tracer.executor_.target().capabilities.scatters_in_order &&
                                tracer.host_.wantsDeterminism();
  }
  Recorder::current() = recorder_;
  ++tracer.recording_depth_;
  lock.release();
}

// NOLINTNEXTLINE(bugprone-exception-escape): what would make the flush refuse is ruled out first.
Recording::~Recording() {
  Recorder::current() = outer_;
  const bool cuts = --tracer_.recording_depth_ == 0 && !recorder_->is_capture &&
                    tracer_.isOverBudget() && !tracer_.executor_.isInBadFork();
  stopwatch_.reset();
  tracer_.mutex_.unlock();
  if (cuts) tracer_.flushInOperator(FlushCause::Budget);
}

Capture::Capture(Tracer& tracer)
    : tracer_(tracer),
      recorder_(tracer.host_, tracer.executor_.target().capabilities, tracer.executor_.finished()) {
  recorder_.is_capture = true;
  recorder_.setDevice(currentDevice());
  Recorder::current() = &recorder_;
}

Capture::~Capture() {
  tracer_.adoptStoragesOf(recorder_);
  Recorder::current() = outer_;
}

void Tracer::postpone(const std::function<void(std::unique_ptr<Postponed>&, Recorder&)>& extend) {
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

void Tracer::recordPostponed() {
  if (const std::unique_ptr<Postponed> work = std::move(postponed_)) work->record(recorder_);
  postponer_.reset();
}

bool Tracer::isOverBudget() const {
  const bool is_good_place = recorder_.endsWithCall() && computed_weight_ == nullptr;
  return recorder_.length() > (is_good_place ? kSoftTraceLength : kHardTraceLength) ||
         recorder_.retainedBytes() > kMaxRetainedBytes;
}

void Tracer::flush(Sync& sync) {
  const std::scoped_lock lock(mutex_);
  ensure(recording_depth_ == 0, "a flush in the middle of an operator");
  recordPostponed();
  if (recorder_.length() == 0) return;
  executor_.checkNotInBadFork();
  // Work that is bound by arithmetic outlasts its recording, so later cuts can be further apart.
  const bool is_arithmetic = products_ / kProductsPerByte > streamed_bytes_;
  head_start_length_ = sync.cause != FlushCause::HeadStart
                           ? kFirstHeadStartLength
                           : std::max(kHeadStartLength, is_arithmetic ? 2 * head_start_length_ : 0);
  retained_ahead_ =
      sync.cause == FlushCause::HeadStart ? retained_ahead_ + recorder_.retainedBytes() : 0;
  streamed_bytes_ = products_ = 0;
  training_products_ = 0;
  computed_weight_ = nullptr;
  is_head_start_due_ = false;
  const uint64_t ticket = executor_.lastSubmitted() + 1;
  if (recorder_.mayFail()) last_fallible_ = ticket;
  Trace trace = recorder_.cut(ticket);
  trace.is_deterministic = std::exchange(is_deterministic_, false);
  if (trace.outputs.empty() && trace.checks.empty() && trace.calls.empty()) return;
  if (!trace.calls.empty()) last_with_calls_ = ticket;
  metrics_.add(Counter::Flushes);
  ++sync.tally.flushes;
  if (isDebugging(DebugLevel::Flushes) && !executor_.isNested()) {
    debugPrint("flushing " + std::to_string(trace.operators.size()) + " operators for " +
               sync.tally.cause + placeOf(sync.site));
  }
  trace.site = sync.site;
  most_ahead_ = sync.tally.blocks ? kMaxRunAhead : mostAheadLike(trace);
  trace.has_head_start = sync.cause == FlushCause::HeadStart || sync.cause == FlushCause::Replay;
  executor_.submit(settings_, std::move(trace), /*is_awaited=*/sync.tally.blocks);
  ++cuts_;
  cuts_.notify_all();
}

void Tracer::flushForReplay() {
  std::unique_lock lock(mutex_);
  if (recorder_.length() == 0 && !postponed_) return;
  lock.unlock();
  flush(FlushCause::Replay);
}

void Tracer::flush(FlushCause cause) {
  // The work of a StaticGraph starts with its replays.
  if (isCapturing() && !hasCaptureOnThread()) return;
  Sync sync(*this, cause, Sync::Kind::Starts);
  flush(sync);
  if (cause == FlushCause::HeadStart) {
    limitRunAhead(sync, mostHeadStarts(), /*interruptible=*/true);
  } else if (executor_.lastSubmitted() > executor_.finished() + most_ahead_) {
    // It waits for many at once, and so is woken seldom.
    limitRunAhead(sync, kMaxRunAhead, /*interruptible=*/true);
  }
}

/// An operator may be half recorded, so the wait that can be interrupted comes after it.
void Tracer::flushInOperator(FlushCause cause) {
  Sync sync(*this, cause, Sync::Kind::Starts);
  flush(sync);
  if (cause == FlushCause::HeadStart) {
    limitRunAhead(sync, mostHeadStarts(), /*interruptible=*/false);
    return;
  }
  limitRunAhead(sync, kMaxRunAhead + 1, /*interruptible=*/false);
  is_far_ahead_ = true;
}

void Tracer::limitRunAhead(Sync& sync, uint64_t traces, bool interruptible) {
  const uint64_t last = executor_.lastSubmitted();
  if (last > traces) sync.tally.wait_nanoseconds += executor_.wait(last - traces, interruptible);
}

bool Tracer::isWorthAHeadStart() const {
  const size_t length = recorder_.length();
  return !executor_.isInBadFork() && length >= head_start_length_ &&
         std::max(streamed_bytes_, products_ / kProductsPerByte) >= kHeadStartBytes &&
         std::cmp_less_equal(products_ / kMaxProductsPerNode, length);
}

uint64_t Tracer::mostHeadStarts() const {
  return retained_ahead_ > kMaxRetainedBytes ? kMaxRunAhead + 1 : kMaxHeadStarts;
}

void Tracer::beforeProduct(const Storage& weight, int64_t bytes, int64_t products) {
  if (isCapturing()) return;
  std::unique_lock lock(mutex_);
  computed_weight_ = weight.isPending() ? &weight : nullptr;
  if (recording_depth_ == 0 && !weight.isPending() && isWorthAHeadStart()) {
    lock.unlock();
    flush(FlushCause::HeadStart);
    lock.lock();
  }
  streamed_bytes_ += bytes;
  products_ += products;
}

void Tracer::beforeTrainingProduct(const Storage& weight, int64_t products) {
  if (isCapturing()) return;
  if (training_products_ >= kHeadStartTrainingProducts) {
    std::unique_lock lock(mutex_);
    const size_t length = recorder_.length();
    const bool is_due =
        recording_depth_ == 0 && !weight.isPending() && !executor_.isInBadFork() &&
        length >= kLongTrainingLength &&
        std::cmp_less_equal(training_products_ / kMaxTrainingProductsPerNode, length);
    lock.unlock();
    if (is_due) flushInOperator(FlushCause::HeadStart);
  }
  training_products_ += products;
}

void Tracer::beforeOptimizerStep() {
  if (training_products_ >= kHeadStartTrainingProducts && !isCapturing())
    flush(FlushCause::HeadStart);
}

void Tracer::catchUp() {
  if (!is_far_ahead_ || isCapturing()) return;
  Sync sync(*this, FlushCause::Budget, Sync::Kind::Starts);
  limitRunAhead(sync, kMaxRunAhead, /*interruptible=*/true);
  is_far_ahead_ = false;
  // It has been counted with its flush.
  sync.tally.count = 0;
}

uint64_t Tracer::submit(std::function<void()> work) {
  const std::scoped_lock lock(mutex_);
  executor_.checkNotInBadFork();
  return executor_.submit(currentSettings(), std::move(work));
}

std::shared_ptr<Buffer> Tracer::bufferOnceFlushed(const Storage& storage) {
  std::unique_lock lock(mutex_);
  while (storage.isPending() || (postponed_ && !storage.hasValue())) {
    const uint32_t seen = cuts_;
    lock.unlock();
    cuts_.wait(seen);
    lock.lock();
  }
  return storage.buffer();
}

bool Tracer::hasLibraryCalls() {
  const std::scoped_lock lock(mutex_);
  return hasPendingCalls() || !executor_.isDone(last_with_calls_);
}

uint64_t Tracer::flushLibraryCalls(Sync& sync) {
  const std::scoped_lock lock(mutex_);
  if (hasPendingCalls()) flush(sync);
  return last_with_calls_;
}

uint64_t Tracer::flushFallibleWork(Sync& sync) {
  const std::scoped_lock lock(mutex_);
  recordPostponed();
  if (recorder_.mayFail()) flush(sync);
  return last_fallible_;
}

std::shared_ptr<Buffer> Tracer::flushValueOf(Storage& storage, Sync& sync) {
  const std::scoped_lock lock(mutex_);
  ensure(recording_depth_ == 0, "a wait in the middle of an operator");
  if (&storage.home() != &recorder_)
    throw Uncapturable("another thread reads a tensor that it writes");
  recordPostponed();
  if (storage.isPending()) flush(sync);
  if (!storage.hasValue()) {
    recorder_.relocate(storage,
                       executor_.target().memory(storage.device()).allocateZeros(storage.bytes()));
  }
  return storage.buffer();
}

}  // namespace weft
