#include "targets/cpu/team.h"

#include <chrono>
#include <exception>

namespace weft::cpu {
namespace {

/// Longer than the usual gap between two parallel kernels, and short beside a time slice.
constexpr std::chrono::microseconds kPatience{150};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

/// Returns whether `holds` came true in time.
template <typename Condition>
bool spinUntil(Condition holds) {
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  do {
    for (int i = 0; i < 32; ++i) {
      if (holds()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

}  // namespace

void Team::runOnHost(const std::function<void(int, int)>& worker) {
  if (has_head_start_ && thread_count_ == 2 && host_.waiting_threads == 0) {
    worker(0, 1);
  } else {
    host_.runOnTeam(worker);
  }
}

void Team::announce() {
  ++announcements_;
  announcements_.notify_all();
}

void Team::runOnTeam(const std::function<void(int, int)>& worker) {
  if (size_ == 0) {
    runOnHost([&](int member, int size) {
      if (member == 0) is_wanted_ = size > 1;
      worker(member, size);
    });
    return;
  }
  job_ = &worker;
  announce();
  worker(0, size_);
  job_ = nullptr;
  if (spinUntil([&] { return busy_ == 0; })) return;
  for (int busy = busy_; busy != 0; busy = busy_) busy_.wait(busy);
}

void Team::serve(int member, uint32_t seen) {
  while (true) {
    if (!spinUntil([&] { return announcements_ != seen; })) announcements_.wait(seen);
    seen = announcements_;
    if (is_dismissed_) return;
    // In this order, the leader either waits for this member, or has withdrawn the job.
    ++busy_;
    if (const auto* job = job_.load()) (*job)(member, size_);
    if (--busy_ == 0) busy_.notify_one();
  }
}

void Team::gatherFor(const std::function<void()>& work) {
  std::exception_ptr error;
  const uint32_t seen = announcements_;
  is_dismissed_ = false;
  runOnHost([&](int member, int size) {
    if (member != 0) {
      serve(member, seen);
      return;
    }
    size_ = size;
    try {
      work();
    } catch (...) {
      error = std::current_exception();
    }
    is_dismissed_ = true;
    announce();
  });
  size_ = 0;
  is_wanted_ = false;
  if (error) std::rethrow_exception(error);
}

}  // namespace weft::cpu
