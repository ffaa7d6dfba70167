#pragma once

#include "runtime/record/tracer.h"
#include "runtime/run/transfer.h"

namespace weft {

/// The program's waits: each flushes what it needs, and raises what has failed.
///
/// A failure is raised by the next wait of the caller that recorded it, and by each use of a value
/// that was lost to it. That caller's writes up to that wait are dropped: see recovery.h.
class Waiter {
 public:
  explicit Waiter(Tracer& tracer) : tracer_(tracer) {}

  /// Starts the pending work, and waits until all work is done.
  void synchronize(const Reason& reason = FlushCause::Sync);
  /// Comes after each operator that was recorded, where the program can be interrupted.
  void afterOperator() {
    if (tracer_.modes().blocks || tracer_.isFarAhead()) [[unlikely]] {
      pause();
    }
  }
  /// Comes before a change of the settings that library calls read as they run: waits for all that
  /// have been recorded, and raises no failure.
  void finishLibraryCalls();
  /// For the end of the program: runs all work that bad data could fail, and waits for transfers.
  void finish();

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

 private:
  friend class Runtime;

  MemoryPool& memory() const { return *executor_.target().memoryOf(currentDevice()); }
  void pause();
  void wait(uint64_t ticket, Sync& sync);
  void wait(Transfer& transfer, Sync& sync);
  void waitForDevice(int device, Sync& sync);
  void raiseFailure();
  /// Returns if the storage may be read all the same.
  void raiseSkippedWrite(const Storage& storage, const SkippedWrite& skipped_write);
  /// For one that is being raised: nothing that was foreseen until now can be relied on.
  void noteRaised(Failure& failure);
  std::vector<std::shared_ptr<Transfer>> unsettledTransfers();

  Tracer& tracer_;
  Executor& executor_ = tracer_.executor();
  Host& host_ = executor_.host();
  Metrics& metrics_ = executor_.metrics();
  // The tracer's lock guards these.
  Recorder& recorder_ = tracer_.recorder_;
  std::vector<std::shared_ptr<Transfer>> transfers_;
  bool has_unseen_transfer_error_ = false;
  /// In a forked child: up to here, the pending work is its parent's.
  Moment inherited_until_ = 0;
};

}  // namespace weft
