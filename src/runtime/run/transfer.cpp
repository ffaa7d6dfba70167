#include "runtime/run/transfer.h"

#include <utility>

namespace weft {
namespace {

std::atomic<bool> any_transfer = false;

/// The deleter of marked memory.
struct Arriving {
  void operator()(std::byte* /*data*/) {
    memory.reset();
    transfer.reset();
  }

  std::shared_ptr<Transfer> transfer;
  Memory memory;
};

}  // namespace

Memory Transfer::filledBy(std::shared_ptr<Transfer> transfer, Memory memory) {
  any_transfer = true;
  std::byte* data = memory.get();
  return {data, Arriving{std::move(transfer), std::move(memory)}};
}

Transfer* Transfer::filling(const Memory& memory) {
  const auto* mark = std::get_deleter<Arriving>(memory);
  return mark == nullptr ? nullptr : mark->transfer.get();
}

bool Transfer::areInUse() { return any_transfer; }

void Transfer::succeed(std::function<void()> last_step) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(has_ended_, true)) return;
  last_step_ = std::move(last_step);
  ended_.notify_all();
}

void Transfer::fail(std::exception_ptr error, bool is_raised) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(has_ended_, true)) return;
  error_ = std::move(error);
  is_raised_ = is_raised;
  ended_.notify_all();
}

bool Transfer::wait(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  return ended_.wait_for(lock, patience, [&] { return has_ended_; });
}

void Transfer::finish() {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return has_ended_; });
  try {
    if (const std::function<void()> step = std::exchange(last_step_, nullptr)) step();
  } catch (...) {
    error_ = std::current_exception();
  }
  is_raised_ = true;
  if (error_) std::rethrow_exception(error_);
}

std::exception_ptr Transfer::error() {
  const std::scoped_lock lock(mutex_);
  return error_;
}

bool Transfer::isSettled() {
  const std::scoped_lock lock(mutex_);
  return has_ended_ && (!error_ || is_raised_);
}

}  // namespace weft
