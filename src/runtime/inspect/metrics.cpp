#include "runtime/inspect/metrics.h"

#include <algorithm>
#include <tuple>

#include "support/debug.h"

namespace weft {
namespace {

/// Past these, new names and lines share one entry.
constexpr size_t kMaxNames = 8192;
constexpr size_t kMaxLines = 1024;
constexpr size_t kMaxCompiles = 64;

auto keyOf(const SyncTally& tally) { return std::tie(tally.line, tally.file, tally.cause); }

}  // namespace

Cost& Metrics::find(Costs& costs, std::string_view name) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = costs.find(name); known != costs.end()) return known->second;
  return costs[costs.size() < kMaxNames ? std::string(name) : "others"];
}

std::vector<Metrics::NamedCost> Metrics::list(const Costs& costs) const {
  const std::scoped_lock lock(mutex_);
  std::vector<NamedCost> used;
  for (const auto& [name, cost] : costs) {
    if (cost.runs > 0) used.push_back({name, cost.runs, cost.nanoseconds});
  }
  return used;
}

void Metrics::addWorkOf(const Metrics& other) {
  add(Counter::KernelsLaunched, other[Counter::KernelsLaunched]);
  for (const auto& [name, runs, nanoseconds] : other.libraryCalls()) {
    libraryCost(name).add(std::chrono::nanoseconds(nanoseconds), runs);
  }
}

void Metrics::addSyncs(SyncTally tally) {
  const std::scoped_lock lock(mutex_);
  const auto search = [&] { return std::ranges::equal_range(syncs_, keyOf(tally), {}, keyOf); };
  auto found = search();
  if (found.empty() && syncs_.size() >= kMaxLines) {
    tally.file.clear();
    tally.line = 0;
    found = search();
  }
  if (found.empty()) {
    syncs_.insert(found.begin(), std::move(tally));
    return;
  }
  SyncTally& total = found.front();
  total.blocks |= tally.blocks;
  total.count += tally.count;
  total.flushes += tally.flushes;
  total.wait_nanoseconds += tally.wait_nanoseconds;
}

void Metrics::addCompile(std::string account) {
  if (isDebugging(DebugLevel::Compiles)) debugPrint(account);
  const std::scoped_lock lock(mutex_);
  if (compiles_.size() == kMaxCompiles) compiles_.pop_front();
  compiles_.push_back(std::move(account));
}

std::vector<SyncTally> Metrics::syncs() const {
  const std::scoped_lock lock(mutex_);
  return syncs_;
}

std::vector<std::string> Metrics::compiles() const {
  const std::scoped_lock lock(mutex_);
  return {compiles_.begin(), compiles_.end()};
}

void Metrics::reset() {
  for (std::atomic<int64_t>& counter : counters_) counter.store(0, std::memory_order_relaxed);
  const std::scoped_lock lock(mutex_);
  for (Costs* costs : {&kernels_, &library_calls_}) {
    for (auto& [name, cost] : *costs) cost.runs = cost.nanoseconds = 0;
  }
  syncs_.clear();
  compiles_.clear();
}

}  // namespace weft
