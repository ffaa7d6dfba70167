#include "runtime/record/caller.h"

#include <algorithm>
#include <mutex>
#include <string>
#include <utility>

#include "ir/size.h"
#include "support/debug.h"

namespace weft {
namespace {

/// The failures that the program may never have.
struct Unraised {
  std::mutex mutex;
  std::vector<std::shared_ptr<Failure>> failures;
};

Unraised*& unraised() {
  // Never destroyed, because it is read as the process ends.
  static auto* current = new Unraised();
  return current;
}

bool isSeen(const std::shared_ptr<Failure>& failure) { return failure->is_seen; }

void printIfUnseen(Failure& failure) {
  if (failure.is_seen || failure.is_printed.exchange(true)) return;
  debugPrint("a thread ended before this error could be raised: " + messageOf(failure.error));
}

}  // namespace

std::string messageOf(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& known) {
    const std::string_view text = known.what();

    return std::string(text.substr(0, text.find("\nException raised from")));
  } catch (...) {
    return "an unknown error";
  }
}

bool Failure::reportUnseen() {
  const std::scoped_lock lock(unraised()->mutex);
  for (const std::shared_ptr<Failure>& failure : unraised()->failures) printIfUnseen(*failure);
  return !std::ranges::all_of(unraised()->failures, isSeen);
}

void Failure::forgetAll() { unraised() = new Unraised(); }

std::exception_ptr SkippedWrite::takeError() const {
  cause->is_seen = true;
  // A thread that has ended cannot raise its error, so the first to meet it does.
  if (cause->caller.expired()) cause->is_raised = true;
  return isLost() ? cause->error_of_loss : cause->error;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if a few bytes cannot be had.
Caller::~Caller() {
  if (failure_) printIfUnseen(*failure_);
}

void Caller::fail(std::exception_ptr error, std::exception_ptr error_of_loss, Moment moment) {
  if (failure_ && failure_->moment <= moment) return;
  const std::scoped_lock lock(unraised()->mutex);
  if (!failure_) {
    failure_ = std::make_shared<Failure>();
    failure_->caller = weak_from_this();
    failure_->caller_id = id;
    std::erase_if(unraised()->failures, isSeen);
    unraised()->failures.push_back(failure_);
  }
  failure_->error = std::move(error);
  failure_->error_of_loss = std::move(error_of_loss);
  failure_->moment = moment;
  has_failed_ = true;
}

uint64_t Caller::newId() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

std::shared_ptr<Failure> Caller::recover() {
  std::shared_ptr<Failure> failure = std::exchange(failure_, nullptr);
  if (!failure) return nullptr;
  failure->is_raised = true;
  failure->is_seen = true;
  has_failed_ = false;
  Symbol::noteFailure();
  return failure;
}

}  // namespace weft
