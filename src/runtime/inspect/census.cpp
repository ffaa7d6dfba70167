#include "runtime/inspect/census.h"

#include <ctime>
#include <optional>
#include <utility>

namespace weft {
namespace {

std::optional<Census> running_census;

int64_t readClock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return (time.tv_sec * 1'000'000'000) + time.tv_nsec;
}

}  // namespace

void Census::start() { running_census.emplace(); }

std::vector<Census::Step> Census::stop() {
  std::optional<Census> census = std::exchange(running_census, std::nullopt);
  return census ? std::move(census->steps_) : std::vector<Step>();
}

Census* Census::current() { return running_census ? &*running_census : nullptr; }

/// The thread's own clock is as slow to read as a short task is to run. So it is read only after a
/// gap in which the thread may have lost its core.
int64_t Census::lap() {
  constexpr int64_t kShortGap = 20'000;
  const int64_t start = last_reading_ - time_away_;
  int64_t wall = readClock(CLOCK_MONOTONIC);
  if (wall - last_reading_ > kShortGap) {
    const int64_t own = readClock(CLOCK_THREAD_CPUTIME_ID);
    wall = readClock(CLOCK_MONOTONIC);
    time_away_ = wall - own;
  }
  last_reading_ = wall;
  return wall - time_away_ - start;
}

void Census::beginStep() {
  present_ = {};
  lap();
}

void Census::runTasks(int64_t count, TaskRef task) {
  const Solo solo;
  present_.serial += lap();
  Ints& times = present_.jobs.emplace_back(count);
  lap();
  for (int64_t number = 0; number < count; ++number) {
    task(number);
    times[number] = lap();
  }
}

void Census::endStep(std::string name) {
  present_.serial += lap();
  present_.name = std::move(name);
  steps_.push_back(std::exchange(present_, {}));
}

}  // namespace weft
