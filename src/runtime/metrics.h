#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

namespace weft {

enum class Counter : uint8_t {
  OpsRecorded,
  Flushes,
  HostReads,
  PlansBuilt,
  KernelsCompiled,
  KernelsLaunched,
  TraceNanoseconds,
  CompileNanoseconds,
  ExecuteNanoseconds,
  WaitNanoseconds,
};

/// Totals since the last reset. Any thread may add to them.
class Metrics {
 public:
  using CallCounts = std::map<std::string, int64_t, std::less<>>;

  void add(Counter counter, int64_t amount = 1) {
    counters_[static_cast<size_t>(counter)].fetch_add(amount, std::memory_order_relaxed);
  }
  int64_t operator[](Counter counter) const {
    return counters_[static_cast<size_t>(counter)].load(std::memory_order_relaxed);
  }

  void addLibraryCall(std::string_view name);
  CallCounts libraryCalls() const;
  void reset();

 private:
  std::array<std::atomic<int64_t>, static_cast<size_t>(Counter::WaitNanoseconds) + 1> counters_{};
  mutable std::mutex mutex_;
  CallCounts library_calls_;
};

/// Adds the time that it exists to a counter.
class Stopwatch {
 public:
  Stopwatch(Metrics& metrics, Counter counter) : metrics_(metrics), counter_(counter) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() { metrics_.add(counter_, std::chrono::nanoseconds(Clock::now() - start_).count()); }

 private:
  using Clock = std::chrono::steady_clock;

  Metrics& metrics_;
  Counter counter_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace weft
