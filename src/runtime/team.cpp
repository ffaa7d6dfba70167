#include "runtime/team.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <exception>

#include "runtime/host.h"
#include "runtime/memory/pool.h"

namespace weft {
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

void announce(std::atomic<uint32_t>& calls) {
  ++calls;
  calls.notify_all();
}

}  // namespace

bool Team::isProgramOnACore() const {
  return has_head_start_ && fills_cores_ && host_.waiting_threads == 0;
}

void Team::gather() {
  if (size_ > 0 || has_guest_) return;
  is_dismissed_ = false;
  size_ = host_.forkTeam(serve_);
  const Affinity affinity = Affinity::ofThisThread();
  fills_cores_ = size_ >= CPU_COUNT(&affinity.processors);
}

void Team::part() {
  if (size_ == 0 || has_guest_) return;
  is_dismissed_ = true;
  announce(calls_);
  announce(calls_for_last_);
  host_.joinTeam();
  size_ = 0;
}

void Team::forgetMembers() {
  size_ = 0;
  busy_ = 0;
}

void Team::runOnEach(const Worker& worker) {
  part();
  worker(0, host_.forkTeam(worker));
  host_.joinTeam();
}

void Team::run(const Worker& worker) {
  gather();
  ++jobs_;
  const Job job{worker, isProgramOnACore() ? size_ - 1 : size_};
  if (job.size <= 1) {
    worker(0, 1);
    return;
  }
  job_ = &job;
  announce(calls_);
  if (job.size == size_) announce(calls_for_last_);
  worker(0, job.size);
  job_ = nullptr;
  if (spinUntil([&] { return busy_ == 0; })) return;
  for (int busy = busy_; busy != 0; busy = busy_) busy_.wait(busy);
}

void Team::serve(int member, int size) {
  const bool is_last = member == size - 1;
  const std::atomic<uint32_t>& calls = is_last ? calls_for_last_ : calls_;
  for (uint32_t seen = calls; !is_dismissed_; seen = calls) {
    // In this order, the leader either waits for this member, or has withdrawn the job.
    ++busy_;
    if (const Job* job = job_.load(); job != nullptr && member < job->size)
      job->worker(member, job->size);
    if (--busy_ == 0) busy_.notify_one();
    spinUntil([&] { return calls != seen || (is_last && isProgramOnACore()); });
    calls.wait(seen);
  }
}

void parallelFor(Team& team, int64_t count, const std::function<void(int64_t)>& task) {
  if (count <= 1) {
    if (count == 1) task(0);
    return;
  }
  constexpr int kMaxShares = 64;
  struct alignas(64) Share {
    std::atomic<int64_t> claimed = 0;
  };
  std::array<Share, kMaxShares> shares;
  std::atomic_flag failed;
  std::exception_ptr error;
  const bool may_overcommit = Overcommit::isAllowed();
  team.run([&](int worker, int team_size) {
    const Overcommit overcommit(may_overcommit);
    const int share_count = std::min(team_size, kMaxShares);
    try {
      for (int visited = 0; visited < share_count; ++visited) {
        const int share = (worker + visited) % share_count;
        const int64_t begin = count * share / share_count;
        const int64_t end = count * (share + 1) / share_count;
        for (int64_t number = 0; (number = begin + shares[share].claimed++) < end;) task(number);
      }
    } catch (...) {
      if (!failed.test_and_set()) error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace weft
