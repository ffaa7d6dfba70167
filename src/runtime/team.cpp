#include "runtime/team.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <exception>
#include <span>
#include <utility>

#include "runtime/host.h"
#include "runtime/inspect/census.h"
#include "runtime/memory/pool.h"

namespace weft {
namespace {

/// Longer than the usual gap between two parallel kernels, and short beside a time slice.
constexpr std::chrono::microseconds kPatience{150};
/// The bounds on a task's work. Claiming a shorter one would take a good part of its time.
constexpr int64_t kFewestTasks = 8;
constexpr int64_t kLongestTask = 10'000;
constexpr int64_t kShortestTask = 1250;
/// A guest cannot be interrupted, and nobody else records meanwhile. Beside more work than this on
/// each thread, two changes of thread hardly show.
constexpr int64_t kMostForGuest = 1'000'000;
/// Doing this much alone is no slower than having the executor gather the members.
constexpr int64_t kMostForLoneGuest = 80'000;

thread_local bool is_solo = false;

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

/// Each sleeper that wakes does this in its turn, so nobody spends long in the system.
void wakeTwo(std::atomic<uint32_t>& calls) {
  calls.notify_one();
  calls.notify_one();
}

/// While the cores are busy, Linux wakes a thread where it last ran, and looks for no idle one. So
/// a member that has once landed on the leader's core would stay there.
void leave(int core) {
  const Affinity own = Affinity::ofThisThread();
  Affinity others = own;
  CPU_CLR(core, &others.processors);
  if (CPU_COUNT(&others.processors) == 0) return;
  others.apply();
  own.apply();
}

/// The tasks of one job, in a share for each thread.
class Shares {
 public:
  static constexpr int kMost = 64;

  Shares(int64_t tasks, int threads)
      : tasks_(tasks),
        count_(static_cast<int>(std::min<int64_t>({tasks, threads, kMost}))),
        open_(~uint64_t{0} >> (kMost - count_)) {}

  /// Goes through the worker's own share, and then through those that still have tasks.
  void work(int worker, TaskRef task) {
    int share = worker % count_;
    for (uint64_t open = open_; open != 0; open = open_) {
      share = (share + std::countr_zero(std::rotr(open, share))) % kMost;
      const int64_t first = tasks_ * share / count_;
      const int64_t last = (tasks_ * (share + 1) / count_) - 1;
      int64_t number = 0;
      while ((number = first + claims_[share].count++) < last) task(number);
      open_ &= ~(uint64_t{1} << share);
      if (number == last) task(number);
    }
  }

 private:
  struct alignas(64) Claims {
    std::atomic<int64_t> count = 0;
  };

  int64_t tasks_;
  int count_;
  alignas(64) std::atomic<uint64_t> open_;
  std::array<Claims, kMost> claims_;
};

}  // namespace

Solo::Solo() : was_on_(std::exchange(is_solo, true)) {}
Solo::~Solo() { is_solo = was_on_; }
bool Solo::isOn() { return is_solo; }

int Team::threads() const { return is_solo ? 1 : host_.threadCount(); }

int64_t Team::tasksFor(int64_t work) const {
  if (work < kFewestTasks * kShortestTask) return 1;
  const int64_t count = threads();
  const int64_t task = std::clamp(2 * kLongestTask / count, kShortestTask, kLongestTask);
  return count == 1 ? 1 : std::max(work / task, std::min(2 * count, kFewestTasks));
}

bool Team::isProgramOnACore() const {
  return has_head_start_ && fills_cores_ && host_.waiting_threads == 0;
}

void Team::callLastIfFree() {
  if (!awaits_last_ || isProgramOnACore()) return;
  awaits_last_ = false;
  leaders_core_ = sched_getcpu();
  announce(calls_for_last_);
}

bool Team::suitsGuest(int64_t work) const {
  const int count = threads();
  return work < kMostForLoneGuest || ((size_ > 0 || count == 1) && work < count * kMostForGuest);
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
  for (Seat& seat : seats_) seat.busy = 0;
}

void Team::runOnEach(const Worker& worker) {
  part();
  worker(0, host_.forkTeam(worker));
  host_.joinTeam();
}

void Team::run(int64_t most, const Worker& worker) {
  gather();
  ++jobs_;
  const Job job{worker, static_cast<int>(std::min<int64_t>(most, size_))};
  if (job.size <= 1) {
    worker(0, 1);
    return;
  }
  job_ = &job;
  asked_ = job.size;
  ++calls_;
  wakeTwo(calls_);
  awaits_last_ = job.size == size_;
  callLastIfFree();
  worker(0, job.size);
  awaits_last_ = false;
  job_ = nullptr;
  // One that was asked for an earlier job may be looking at this one.
  for (const Seat& seat : std::span(seats_).first(std::min<size_t>(size_, seats_.size()))) {
    if (seat.busy == 0 || spinUntil([&] { return seat.busy == 0; })) continue;
    for (int busy = seat.busy; busy != 0; busy = seat.busy) seat.busy.wait(busy);
  }
}

void Team::serve(int member, int size) {
  const bool is_last = member == size - 1;
  std::atomic<uint32_t>& calls = is_last ? calls_for_last_ : calls_;
  std::atomic<int>& busy = seats_[member % seats_.size()].busy;
  for (uint32_t seen = calls; !is_dismissed_; seen = calls) {
    if (member < asked_) {
      // In this order, the leader either waits for this member, or has withdrawn the job.
      ++busy;
      if (const Job* job = job_.load(); job != nullptr && member < job->size)
        job->worker(member, job->size);
      if (--busy == 0) busy.notify_one();
    }
    spinUntil([&] { return calls != seen || (is_last && isProgramOnACore()); });
    if (calls != seen) continue;
    calls.wait(seen);
    wakeTwo(calls);
    if (const int core = leaders_core_; is_last && core >= 0 && core == sched_getcpu()) leave(core);
  }
}

void parallelFor(Team& team, int64_t count, TaskRef task) {
  if (count <= 1 || is_solo) {
    for (int64_t number = 0; number < count; ++number) task(number);
    return;
  }
  if (Census* census = Census::current()) {
    census->runTasks(count, task);
    return;
  }
  Shares shares(count, team.threads());
  std::atomic_flag failed;
  std::exception_ptr error;
  const bool may_overcommit = Overcommit::isAllowed();
  const auto work = [&](int worker, int /*size*/) {
    const Overcommit overcommit(may_overcommit);
    const Solo solo;
    try {
      shares.work(worker, [&](int64_t number) {
        if (worker == 0) team.callLastIfFree();
        task(number);
      });
    } catch (...) {
      if (!failed.test_and_set()) error = std::current_exception();
    }
  };
  team.run(count, std::cref(work));
  if (error) std::rethrow_exception(error);
}

}  // namespace weft
