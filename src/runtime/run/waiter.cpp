#include "runtime/run/waiter.h"

#include "runtime/memory/resident.h"
#include "support/debug.h"
#include "support/ownership.h"

namespace weft {

/// The executor is done with a task once it has launched all its work.
void Waiter::waitForDevice(int device, Sync& sync) {
  if (!staysOnDevice(sync.cause)) sync.tally.wait_nanoseconds += executor_.waitForDevice(device);
}

void Waiter::wait(uint64_t ticket, Sync& sync) {
  executor_.checkNotInBadFork();
  sync.tally.wait_nanoseconds += executor_.wait(ticket, /*interruptible=*/true);
  waitForDevice(currentDevice(), sync);
  if (!executor_.isNested()) host_.afterWait();
  if (tracer_.caller().hasFailed()) raiseFailure();
}

void Waiter::raiseFailure() {
  Caller& caller = tracer_.caller();
  std::shared_ptr<Failure> failure;
  uint64_t ticket = 0;
  {
    Sync recovery(tracer_, FlushCause::Failure, Sync::Kind::Starts);
    tracer_.flush(recovery);
    executor_.drain(/*interruptible=*/true);
    // The executor clears the failure itself, after it has been through all that was recorded.
    const std::scoped_lock lock(tracer_.mutex());
    tracer_.flush(recovery);
    ticket = tracer_.submit([&] { failure = caller.recover(); });
    recorder_.noteFailure(ticket);
  }
  executor_.wait(ticket);
  if (!failure) return;
  noteRaised(*failure);
  std::rethrow_exception(failure->error);
}

void Waiter::noteRaised(Failure& failure) {
  {
    const std::scoped_lock lock(tracer_.mutex());
    failure.raised_at = recorder_.now();
    recorder_.noteFailure(executor_.lastSubmitted());
  }
  if (!executor_.isNested()) host_.afterFailure(failure);
}

void Waiter::wait(Transfer& transfer, Sync& sync) {
  const Stopwatch stopwatch(metrics_, Counter::WaitNanoseconds);
  host_.block([&] {
    while (!transfer.wait(kInterruptInterval)) {
      executor_.checkNotInBadFork();
      host_.checkInterrupt();
    }
  });
  sync.tally.wait_nanoseconds += stopwatch.nanoseconds();
  transfer.finish();
}

std::vector<std::shared_ptr<Transfer>> Waiter::unsettledTransfers() {
  const std::scoped_lock lock(tracer_.mutex());
  std::erase_if(transfers_, [](const auto& transfer) { return transfer->isSettled(); });
  return transfers_;
}

void Waiter::track(std::shared_ptr<Transfer> transfer) {
  const std::scoped_lock lock(tracer_.mutex());
  unsettledTransfers();
  transfers_.push_back(std::move(transfer));
}

void Waiter::await(Transfer& transfer) {
  Sync sync(tracer_, FlushCause::Collective);
  wait(transfer, sync);
}

void Waiter::finishTransfers() {
  if (executor_.isInBadFork()) return;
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

void Waiter::synchronize(const Reason& reason) {
  Sync sync(tracer_, reason);
  tracer_.flush(sync);
  wait(executor_.lastSubmitted(), sync);
  for (const int device : executor_.target().openDevices()) waitForDevice(device, sync);
  for (const std::shared_ptr<Transfer>& transfer : unsettledTransfers()) {
    if (transfer->awaited == Transfer::Awaited::BySync) wait(*transfer, sync);
  }
}

void Waiter::pause() {
  // One lowering may call another.
  if (tracer_.isRecording() || tracer_.isCapturing()) return;
  if (tracer_.modes().blocks) synchronize(FlushCause::Blocking);
  tracer_.catchUp();
}

void Waiter::finishLibraryCalls() {
  if (executor_.isInBadFork() || (!tracer_.hasLibraryCalls() && !tracer_.isCapturing())) return;
  // An export has none, and has waited for those before it.
  if (const Recorder* capture = tracer_.caller().capture; capture != nullptr && capture->is_export)
    return;
  Sync sync(tracer_, FlushCause::Settings);
  sync.tally.wait_nanoseconds +=
      executor_.wait(tracer_.flushLibraryCalls(sync), /*interruptible=*/true);
}

void Waiter::finish() {
  if (executor_.isInBadFork() || tracer_.isCapturing()) return;
  uint64_t ticket = 0;
  {
    Sync sync(tracer_, FlushCause::Sync, Sync::Kind::Starts);
    const std::scoped_lock lock(tracer_.mutex());
    if (recorder_.now() == inherited_until_) return;
    ticket = tracer_.flushFallibleWork(sync);
  }
  executor_.wait(ticket, /*interruptible=*/true);
  host_.afterWait();
  finishTransfers();
}

bool Waiter::isUndone(const Storage& storage, const Failure& failure) {
  const std::scoped_lock lock(tracer_.mutex());
  return storage.followsFailure(failure) || recorder_.causeOfLoss(storage) != nullptr;
}

Memory Waiter::fetch(Storage& storage, const Reason& reason) {
  Sync sync(tracer_, reason);
  return fetch(storage, sync);
}

Memory Waiter::fetch(Storage& storage, Sync& sync) {
  const OnDevice on_device(storage.device());
  if (storage.awaitsFiller()) {
    const Recording recorder(tracer_);
    recorder->assign(storage, recorder->contents(storage, DType::U8));
  }
  const std::shared_ptr<Buffer> buffer = tracer_.flushValueOf(storage, sync);
  wait(buffer->ticket, sync);
  if (buffer->skipped_write.cause) raiseSkippedWrite(storage, buffer->skipped_write);
  Memory memory = buffer->contents();
  if (Transfer* transfer = Transfer::filling(memory)) wait(*transfer, sync);
  return memory;
}

void Waiter::raiseSkippedWrite(const Storage& storage, const SkippedWrite& skipped_write) {
  Failure& cause = *skipped_write.cause;
  if (!cause.is_raised && cause.caller.expired()) {
    // Its thread has ended, so this one takes its place.
    executor_.drain(/*interruptible=*/true);
    const std::exception_ptr error = skipped_write.takeError();
    noteRaised(cause);
    std::rethrow_exception(error);
  }
  if (!skipped_write.isUsable()) std::rethrow_exception(skipped_write.takeError());
  const std::scoped_lock lock(tracer_.mutex());
  if (recorder_.causeOfLoss(storage) != nullptr) std::rethrow_exception(cause.error_of_loss);
}

Memory Waiter::fetchOnceFlushed(Storage& storage) {
  const OnDevice on_device(storage.device());
  std::shared_ptr<Buffer> buffer;
  host_.block([&] {
    buffer = tracer_.bufferOnceFlushed(storage);
    while (buffer && !executor_.poll(buffer->ticket)) {
    }
  });
  if (!buffer) return memory().allocateZeros(storage.bytes());
  Memory value = buffer->forms.plain();
  try {
    if (Transfer* transfer = Transfer::filling(value)) host_.block([&] { transfer->finish(); });
  } catch (const std::exception&) {
    return nullptr;
  }
  return buffer->skipped_write.isUsable() ? value : nullptr;
}

Memory Waiter::fetchForWriting(Storage& storage, Sync& sync) {
  const OnDevice on_device(storage.device());
  tracer_.flush(sync);
  wait(executor_.lastSubmitted(), sync);
  const Memory shared = fetch(storage, sync);
  const std::scoped_lock lock(tracer_.mutex());
  // The two owners are the storage's buffer and `shared`.
  const bool is_unshared =
      hasOwners(storage.buffer(), 1) && hasOwners(shared, 2) && Resident::behind(shared) == nullptr;
  Memory own =
      is_unshared ? shared : memory().allocateCopy(readable(shared).get(), storage.bytes());
  // Even in place it takes a new buffer, which leaves behind any skipped write and packed forms.
  recorder_.relocate(storage, own);
  return own;
}

void Waiter::runOnExecutor(const std::function<void()>& work) {
  std::exception_ptr error;
  // The wait for the work itself cannot be interrupted.
  executor_.drain(/*interruptible=*/true);
  executor_.wait(tracer_.submit([&] {
    const Stopwatch stopwatch(metrics_, Counter::ExecuteNanoseconds);
    try {
      work();
    } catch (...) {
      error = std::current_exception();
    }
  }));
  if (!executor_.isNested()) host_.afterWait();
  if (error) std::rethrow_exception(error);
}

Memory Waiter::allocate(int64_t bytes) {
  try {
    return memory().allocate(bytes);
  } catch (...) {
    const bool can_wait =
        !tracer_.isRecording() && !tracer_.isCapturing() && !executor_.isInBadFork();
    if (!can_wait || !host_.isOutOfMemory(std::current_exception())) throw;
  }
  synchronize(FlushCause::OutOfMemory);
  return memory().allocate(bytes);
}

void Waiter::afterForkInChild() {
  inherited_until_ = recorder_.now();
  for (const std::shared_ptr<Transfer>& transfer : transfers_) {
    transfer->fail(std::make_exception_ptr(std::runtime_error(
                       "this process was forked while a collective was filling this tensor. Call "
                       "weft.sync(wait=True) before the fork.")),
                   /*is_raised=*/true);
  }
}

}  // namespace weft
