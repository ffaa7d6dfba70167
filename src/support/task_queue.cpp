#include "support/task_queue.h"

#include <pthread.h>

#include <algorithm>

namespace weft {

TaskQueue::~TaskQueue() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  has_work_.notify_one();
  if (thread_.joinable()) thread_.join();
}

uint64_t TaskQueue::submit(std::function<void()> task) {
  if (is_inline_) {
    task();
    return countAsDone();
  }
  std::unique_lock lock(mutex_);
  if (!thread_.joinable()) thread_ = std::thread([this] { serve(); });
  queue_.push_back(std::move(task));
  const uint64_t ticket = ++submitted_;
  lock.unlock();
  has_work_.notify_one();
  return ticket;
}

uint64_t TaskQueue::countAsDone() {
  // In this order, nobody can wait for it.
  ++done_;
  return ++submitted_;
}

bool TaskQueue::wait(uint64_t ticket, std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  return progressed_.wait_for(lock, patience, [&] {
    if (isDone(ticket)) return true;
    awaited_ = std::min(awaited_, ticket);
    return false;
  });
}

void TaskQueue::forgetThread() {
  // Destroying these would wait for the thread, which may also have held the lock.
  std::construct_at(&thread_);
  std::construct_at(&mutex_);
  std::construct_at(&has_work_);
  std::construct_at(&progressed_);
}

void TaskQueue::serve() {
  pthread_setname_np(pthread_self(), "weft executor");
  std::unique_lock lock(mutex_);
  while (true) {
    has_work_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (queue_.empty()) return;
    std::function<void()> task = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    task();
    // Before anyone wakes, so that they find its buffers unshared.
    task = nullptr;
    lock.lock();
    if (++done_ < awaited_) continue;
    awaited_ = kNone;
    lock.unlock();
    progressed_.notify_all();
    lock.lock();
  }
}

}  // namespace weft
