#include "runtime/caller.h"

#include <string>
#include <utility>

#include "ir/size.h"
#include "runtime/debug.h"

namespace weft {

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

std::exception_ptr Omission::errorFor(const Caller& user) const {
  if (!cause) return nullptr;
  const std::shared_ptr<const Caller> failed = cause->caller.lock();
  if (failed.get() == &user) return nullptr;
  // A thread that has ended cannot raise its error, so the first to meet it does.
  const bool was_raised = failed ? cause->is_raised.load() : cause->is_raised.exchange(true);
  return is_blank || !was_raised ? cause->error : nullptr;
}

void Caller::fail(std::exception_ptr error) {
  if (!setback_) {
    setback_ = std::make_shared<Setback>();
    setback_->caller = weak_from_this();
  }
  setback_->error = std::move(error);
  has_failed_ = true;
}

std::exception_ptr Caller::recover() {
  const std::shared_ptr<Setback> setback = std::exchange(setback_, nullptr);
  if (!setback) return nullptr;
  setback->is_raised = true;
  has_failed_ = false;
  Symbol::noteFailure();
  return setback->error;
}

void Caller::reportUnraised() {
  if (const std::shared_ptr<Setback> setback = std::exchange(setback_, nullptr)) {
    debugPrint("a thread ended before this error could be raised: " + messageOf(setback->error));
  }
  has_failed_ = false;
}

}  // namespace weft
