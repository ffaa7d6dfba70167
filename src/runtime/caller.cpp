#include "runtime/caller.h"

#include <algorithm>
#include <mutex>
#include <string>
#include <utility>

#include "ir/size.h"
#include "runtime/debug.h"

namespace weft {
namespace {

/// The failures that the program may never have.
struct Ledger {
  std::mutex mutex;
  std::vector<std::shared_ptr<Setback>> setbacks;
};

Ledger*& ledger() {
  // Never destroyed, because it is read as the process ends.
  static auto* current = new Ledger();
  return current;
}

bool isSeen(const std::shared_ptr<Setback>& setback) { return setback->is_seen; }

void printIfUnseen(Setback& setback) {
  if (setback.is_seen || setback.is_printed.exchange(true)) return;
  debugPrint("a thread ended before this error could be raised: " + messageOf(setback.error));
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

bool Setback::reportUnseen() {
  const std::scoped_lock lock(ledger()->mutex);
  for (const std::shared_ptr<Setback>& setback : ledger()->setbacks) printIfUnseen(*setback);
  return !std::ranges::all_of(ledger()->setbacks, isSeen);
}

void Setback::forgetAll() { ledger() = new Ledger(); }

std::exception_ptr Omission::takeError() const {
  cause->is_seen = true;
  // A thread that has ended cannot raise its error, so the first to meet it does.
  if (cause->caller.expired()) cause->is_raised = true;
  return isLost() ? cause->error_of_loss : cause->error;
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if a few bytes cannot be had.
Caller::~Caller() {
  if (setback_) printIfUnseen(*setback_);
}

void Caller::fail(std::exception_ptr error, std::exception_ptr error_of_loss, Moment moment) {
  if (setback_ && setback_->moment <= moment) return;
  const std::scoped_lock lock(ledger()->mutex);
  if (!setback_) {
    setback_ = std::make_shared<Setback>();
    setback_->caller = weak_from_this();
    setback_->caller_id = id;
    std::erase_if(ledger()->setbacks, isSeen);
    ledger()->setbacks.push_back(setback_);
  }
  setback_->error = std::move(error);
  setback_->error_of_loss = std::move(error_of_loss);
  setback_->moment = moment;
  has_failed_ = true;
}

uint64_t Caller::newId() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

std::shared_ptr<Setback> Caller::recover() {
  std::shared_ptr<Setback> setback = std::exchange(setback_, nullptr);
  if (!setback) return nullptr;
  setback->is_raised = true;
  setback->is_seen = true;
  has_failed_ = false;
  Symbol::noteFailure();
  return setback;
}

}  // namespace weft
