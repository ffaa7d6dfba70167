#include "runtime/inspect/census.h"

#include <algorithm>
#include <ctime>
#include <optional>
#include <vector>

namespace weft {
namespace {

/// What it takes to start a job on threads that are awake, and to hear that they are done.
constexpr int64_t kJobOverhead = 2000;

std::optional<Census> running_census;

int64_t readClock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return (time.tv_sec * 1'000'000'000) + time.tv_nsec;
}

}  // namespace

void Census::start() { running_census.emplace(); }

Census::Rows Census::stop() {
  Rows rows = running_census ? std::move(running_census->rows_) : Rows();
  running_census.reset();
  return rows;
}

Census* Census::current() { return running_census ? &*running_census : nullptr; }

/// The thread's own clock is as slow to read as a short task is to run. So it is read only after a
/// gap in which the thread may have lost its core.
int64_t Census::now() {
  constexpr int64_t kShortGap = 20'000;
  int64_t wall = readClock(CLOCK_MONOTONIC);
  if (wall - last_reading_ > kShortGap) {
    const int64_t own = readClock(CLOCK_THREAD_CPUTIME_ID);
    wall = readClock(CLOCK_MONOTONIC);
    time_away_ = wall - own;
  }
  last_reading_ = wall;
  return wall - time_away_;
}

void Census::beginStep() {
  saved_ = wide_work_ = 0;
  step_start_ = now();
}

void Census::endStep(const std::string& name) {
  const int64_t work = now() - step_start_;
  Row& row = rows_[name];
  ++row.runs;
  row.work += work;
  row.narrow_work += work - wide_work_;
  row.span += work - saved_;
}

void Census::runTasks(int threads, int64_t count, TaskRef task) {
  const Solo solo;
  const int64_t start = now();
  std::vector<int64_t> free_at(threads);
  int64_t time = start;
  for (int64_t number = 0; number < count; ++number) {
    task(number);
    const int64_t end = now();
    std::ranges::pop_heap(free_at, std::greater());
    free_at.back() += end - time;
    std::ranges::push_heap(free_at, std::greater());
    time = end;
  }
  saved_ += time - start - std::ranges::max(free_at) - kJobOverhead;
  if (count >= threads) wide_work_ += time - start;
}

}  // namespace weft
