#pragma once

#include <pthread.h>
#include <atomic>
#include <exception>

#include <memory>
#include <string>

#include "support/immovable.h"

namespace weft {

class Caller;
class Recorder;

/// Counts what a recorder is given, and so says which of two things the program did first.
using Moment = uint64_t;
inline constexpr Moment kNever = ~Moment{0};

/// Without the backtrace that PyTorch's errors go on with.
std::string messageOf(const std::exception_ptr& error);

/// An error that one caller's work met, and that ended that work.
struct Failure {
  /// Prints each that the program has not had, once. Returns whether there are any.
  static bool reportUnseen();
  /// For a forked child, which does not answer for its parent.
  static void forgetAll();

  std::exception_ptr error;
  /// The same error, worded for a use of a value that was lost to it.
  std::exception_ptr error_of_loss;
  std::weak_ptr<const Caller> caller;
  uint64_t caller_id = 0;
  /// That of the operator that failed.
  Moment moment = 0;
  /// From here on, work may rely on a check that has failed or been dropped.
  Moment unchecked_from = kNever;
  /// When the program came to have it. The recorder's lock guards this.
  Moment raised_at = kNever;
  /// Whether its caller has had the error, or has ended and another has.
  std::atomic<bool> is_raised = false;
  /// Whether any caller has had it.
  std::atomic<bool> is_seen = false;
  std::atomic<bool> is_printed = false;
};

/// Why a buffer does not hold what the program wrote to it.
struct SkippedWrite {
  /// Null if it does hold that.
  std::shared_ptr<Failure> cause;
  /// When its storage first had a value. It is kNever if there is no earlier one to go back to.
  Moment birth = 0;

  /// If so it has no value. Otherwise it has the one from before the failure.
  bool isLost() const { return cause && birth >= cause->moment; }
  /// A lost value never is. An earlier one is once the program knows of the failure.
  bool isUsable() const { return !cause || (!isLost() && cause->is_raised); }
  /// For one that is not usable: the error, which the program is about to have.
  std::exception_ptr takeError() const;
};

/// One of the program's threads, with any that work on its behalf. It alone answers for the
/// failures of what it records.
class Caller : public std::enable_shared_from_this<Caller>, Immovable {
 public:
  Caller() = default;
  /// Prints a failure that no wait is left to raise, as an uncaught exception would be.
  ~Caller();  // NOLINT(bugprone-exception-escape)

  /// While this holds, its writes are dropped. Any thread may ask.
  bool hasFailed() const { return has_failed_; }

  /// The thread that it began on.
  const pthread_t thread = pthread_self();
  /// No other has had it.
  const uint64_t id = newId();
  /// While there are any, it must not wait for the device.
  std::atomic<int> sync_bans = 0;
  /// How many of its waits a signal has ended. A loop of its that may be endless stops at the next.
  std::atomic<uint64_t> interrupts = 0;
  /// What it last recorded with. The recorder's lock guards this.
  int thread_count = 0;
  /// Where its work goes while it captures a StaticGraph.
  std::atomic<Recorder*> capture = nullptr;

  // For the executor thread, or for when that has none of this caller's work.

  /// Of several failures, the one at the earliest moment is raised.
  void fail(std::exception_ptr error, std::exception_ptr error_of_loss, Moment moment);
  const std::shared_ptr<Failure>& failure() const { return failure_; }
  /// Ends its failure, if it has one, and returns that.
  std::shared_ptr<Failure> recover();

 private:
  static uint64_t newId();

  std::atomic<bool> has_failed_ = false;
  std::shared_ptr<Failure> failure_;
};

}  // namespace weft
