#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "support/immovable.h"

namespace weft {

enum class Counter : uint8_t {
  OpsRecorded,
  Replays,
  Flushes,
  RunsOnCaller,
  HostReads,
  PlansBuilt,
  KernelsCompiled,
  KernelsLaunched,
  TraceNanoseconds,
  CompileNanoseconds,
  ExecuteNanoseconds,
  WaitNanoseconds,
};

using Clock = std::chrono::steady_clock;

/// The runs of all kernels, or all library calls, that have one name.
struct Cost {
  void add(Clock::duration time, int64_t count = 1) {
    runs.fetch_add(count, std::memory_order_relaxed);
    nanoseconds.fetch_add(std::chrono::nanoseconds(time).count(), std::memory_order_relaxed);
  }

  std::atomic<int64_t> runs = 0;
  std::atomic<int64_t> nanoseconds = 0;
};

/// The times that one line started or waited for work, for one cause.
struct SyncTally {
  std::string cause;
  std::string file;
  int line = 0;
  /// Whether the program could not go on without the work.
  bool blocks = false;
  int64_t count = 0;
  int64_t flushes = 0;
  int64_t wait_nanoseconds = 0;
};

/// Totals since the last reset. Any thread may add to them, and they take bounded memory.
class Metrics {
 public:
  struct NamedCost {
    std::string name;
    int64_t runs;
    int64_t nanoseconds;
  };

  void add(Counter counter, int64_t amount = 1) {
    counters_[static_cast<size_t>(counter)].fetch_add(amount, std::memory_order_relaxed);
  }
  int64_t operator[](Counter counter) const {
    return counters_[static_cast<size_t>(counter)].load(std::memory_order_relaxed);
  }

  // These references last as long as the Metrics.
  Cost& kernelCost(std::string_view name) { return find(kernels_, name); }
  Cost& libraryCost(std::string_view name) { return find(library_calls_, name); }

  /// Adds the launches and library calls of another.
  void addWorkOf(const Metrics& other);
  void addSyncs(SyncTally tally);
  /// Keeps the latest accounts of why something was planned or compiled, and prints them if asked.
  void addCompile(std::string account);

  std::vector<NamedCost> kernels() const { return list(kernels_); }
  std::vector<NamedCost> libraryCalls() const { return list(library_calls_); }
  std::vector<SyncTally> syncs() const;
  std::vector<std::string> compiles() const;
  void reset();

  /// Held across a fork.
  std::mutex& mutex() { return mutex_; }

 private:
  using Costs = std::map<std::string, Cost, std::less<>>;

  Cost& find(Costs& costs, std::string_view name);
  std::vector<NamedCost> list(const Costs& costs) const;

  std::array<std::atomic<int64_t>, static_cast<size_t>(Counter::WaitNanoseconds) + 1> counters_{};
  mutable std::mutex mutex_;
  Costs kernels_;
  Costs library_calls_;
  /// In order of line, file and cause.
  std::vector<SyncTally> syncs_;
  std::deque<std::string> compiles_;
};

/// Adds the time that it exists to a counter.
class Stopwatch : Immovable {
 public:
  Stopwatch(Metrics& metrics, Counter counter) : metrics_(metrics), counter_(counter) {}
  ~Stopwatch() { metrics_.add(counter_, nanoseconds()); }

  int64_t nanoseconds() const { return std::chrono::nanoseconds(Clock::now() - start_).count(); }

 private:
  Metrics& metrics_;
  Counter counter_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace weft
