#include "targets/cpu/waves.h"

#include <algorithm>
#include <ranges>

namespace weft::cpu {
namespace {

/// A step with more has tasks for many threads by itself.
constexpr int64_t kMaxSharedWork = 400'000;
/// A wave's results are all allocated before any of its operands is freed.
constexpr int64_t kMaxWaveBytes = int64_t{4} << 20;
/// How far back a step may move.
constexpr size_t kMaxWavesPassed = 8;

}  // namespace

std::vector<Wave> formWaves(const Plan& plan, const std::function<bool(size_t)>& pinned) {
  std::vector<Wave> waves;
  // By node: the first waves in which it is there, and in which its readers so far are done.
  std::vector<size_t> made_by(plan.program.graph.size());
  std::vector<size_t> read_by(plan.program.graph.size());
  size_t first_open = 0;
  for (size_t number = 0; number < plan.steps.size(); ++number) {
    const Plan::Step& step = *plan.steps[number];
    const auto* launch = dynamic_cast<const Launch*>(&step);
    const bool is_barrier = launch == nullptr || !launch->canRunBesideOthers() || pinned(number);
    const int64_t work = step.work.value_or(0);
    const bool is_small = !is_barrier && work <= kMaxSharedWork;

    size_t place = waves.size();
    if (is_small) {
      place = std::max(first_open, place - std::min(place, kMaxWavesPassed));
      for (const NodeId read : step.reads) place = std::max(place, made_by[read]);
      // Values are freed when a wave ends, but overwritten while it runs.
      for (const NodeId dead : step.memory.releases)
        place = std::max(place, std::max<size_t>(read_by[dead], 1) - 1);
      for (const Destination& to : step.memory.destinations) {
        if (to.donor != kNoNode) place = std::max(place, read_by[to.donor]);
      }
      while (place < waves.size() &&
             (waves[place].launches.empty() ||
              waves[place].result_bytes + step.result_bytes > kMaxWaveBytes)) {
        ++place;
      }
    }
    if (place == waves.size()) waves.emplace_back();
    Wave& wave = waves[place];
    wave.steps.push_back(number);
    if (is_small) wave.launches.push_back(launch);
    wave.work += work;
    wave.result_bytes += step.result_bytes;
    for (const NodeId read : step.reads) read_by[read] = std::max(read_by[read], place + 1);
    for (const Destination& to : step.memory.destinations) made_by[to.node] = place + 1;
    if (is_barrier) first_open = place + 1;
  }
  size_t first_pending = plan.steps.size();
  for (Wave& wave : std::views::reverse(waves))
    wave.first_pending = first_pending = std::min(first_pending, wave.steps[0]);
  return waves;
}

}  // namespace weft::cpu
