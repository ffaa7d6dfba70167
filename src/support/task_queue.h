#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace weft {

/// The one thread that does the device's work, a task at a time. Tasks are numbered from 1.
class Executor {
 public:
  class Task {
   public:
    virtual ~Task() = default;
    virtual void run() noexcept = 0;
  };

  /// One that is inline has no thread, and runs each task as it is submitted.
  explicit Executor(bool is_inline = false) : is_inline_(is_inline) {}
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  /// Finishes what has been submitted.
  ~Executor();

  uint64_t submit(std::unique_ptr<Task> task);
  uint64_t lastSubmitted() const { return submitted_; }
  bool isDone(uint64_t ticket) const { return done_.load(std::memory_order_acquire) >= ticket; }
  /// Returns whether the task was done within `patience`.
  bool wait(uint64_t ticket, std::chrono::milliseconds patience);
  /// In the child of a fork, which has no such thread. The next task starts another, and the
  /// numbers go on.
  void forgetThread();

 private:
  void serve();

  bool is_inline_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable progressed_;
  std::deque<std::unique_ptr<Task>> queue_;
  std::atomic<uint64_t> submitted_ = 0;
  std::atomic<uint64_t> done_ = 0;
  bool stopping_ = false;
  /// Started by the first task, so that a program which only imports Weft has no extra thread.
  std::thread thread_;
};

}  // namespace weft
