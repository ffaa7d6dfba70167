#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "support/immovable.h"

namespace weft {

/// A thread that does tasks in order, one at a time. They are numbered from 1.
class TaskQueue : Immovable {
 public:
  /// One that is inline has no thread, and runs each task as it is submitted.
  explicit TaskQueue(bool is_inline = false) : is_inline_(is_inline) {}
  /// Finishes what has been submitted.
  ~TaskQueue();

  /// A task must not throw.
  uint64_t submit(std::function<void()> task);
  /// Gives a number to a task that the caller has run itself. All earlier ones must be done.
  uint64_t countAsDone();
  bool isInline() const { return is_inline_; }
  uint64_t lastSubmitted() const { return submitted_; }
  bool isDone(uint64_t ticket) const { return done_.load(std::memory_order_acquire) >= ticket; }
  /// Returns whether the task was done within `patience`.
  bool wait(uint64_t ticket, std::chrono::milliseconds patience);
  /// In the child of a fork, which has no such thread. The next task starts another, and the
  /// numbers go on.
  void forgetThread();

 private:
  static constexpr uint64_t kNone = ~uint64_t{0};

  void serve();

  bool is_inline_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable progressed_;
  std::deque<std::function<void()>> queue_;
  std::atomic<uint64_t> submitted_ = 0;
  std::atomic<uint64_t> done_ = 0;
  /// The first task that someone sleeps for. Woken sooner, they would take a core from the work.
  uint64_t awaited_ = kNone;
  bool stopping_ = false;
  /// Started by the first task, so that a program which only imports Weft has no extra thread.
  std::thread thread_;
};

}  // namespace weft
