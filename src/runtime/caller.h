#pragma once

#include <pthread.h>
#include <atomic>
#include <exception>

#include <memory>
#include <string>

namespace weft {

class Caller;

/// Without the backtrace that PyTorch's errors go on with.
std::string messageOf(const std::exception_ptr& error);

/// An error that one caller's work met, and that ended that work.
struct Setback {
  std::exception_ptr error;
  std::weak_ptr<const Caller> caller;
  /// Whether the program has had the error.
  std::atomic<bool> is_raised = false;
};

/// Why a buffer does not hold what the program wrote to it.
struct Omission {
  /// Null if it does hold that.
  std::shared_ptr<Setback> cause;
  /// If so it holds zeros, and otherwise an earlier value.
  bool is_blank = false;

  /// The error that `user` gets for using the buffer, if any. To other callers than the one that
  /// failed, zeros are always an error, and an earlier value is until the program has had that.
  std::exception_ptr errorFor(const Caller& user) const;
};

/// One of the program's threads, with any that work on its behalf. It alone answers for the
/// failures of what it records.
class Caller : public std::enable_shared_from_this<Caller> {
 public:
  Caller() = default;
  Caller(const Caller&) = delete;
  Caller& operator=(const Caller&) = delete;
  ~Caller() { reportUnraised(); }

  /// While this holds, what it records is dropped. Any thread may ask.
  bool hasFailed() const { return has_failed_; }

  /// The thread that it began on.
  const pthread_t thread = pthread_self();
  /// While there are any, it must not wait for the device.
  std::atomic<int> sync_bans = 0;

  // For the executor thread, or for when that has none of this caller's work.

  /// If it has failed already, `error` replaces the one that is waiting to be raised.
  void fail(std::exception_ptr error);
  const std::shared_ptr<Setback>& setback() const { return setback_; }
  /// Ends its failure, if it has one, and returns the error.
  std::exception_ptr recover();
  /// Prints a failure that no wait is left to raise, as an uncaught exception would be.
  void reportUnraised();

 private:
  std::atomic<bool> has_failed_ = false;
  std::shared_ptr<Setback> setback_;
};

}  // namespace weft
