#pragma once

#include <atomic>

#include "runtime/run/run.h"

namespace weft::cpu {

/// Keeps the host's threads at hand through a run of kernels.
///
/// Once a process has more OpenMP threads than cores, which one parallel operator on the program's
/// own thread brings about, the team falls asleep between any two kernels. Waking it takes as long
/// as a small kernel, and each kernel waits for every member, even one that has lost its core. A
/// team stays awake for a while instead, and a member that comes too late is not waited for.
class Team final : public Threads, public Run::Stream {
 public:
  /// Work that has a head start shares the cores with the program. Of two threads, one is then the
  /// program's until it waits: a team would spend its time waiting for the member on that core.
  Team(Host& host, bool has_head_start)
      : host_(host), thread_count_(host.threadCount()), has_head_start_(has_head_start) {}

  int threadCount() const override { return thread_count_; }
  /// While the team is gathered, only the caller is sure to run `worker`, and others may run it
  /// twice. That suits `parallelFor`.
  void runOnTeam(const std::function<void(int, int)>& worker) override;

  /// Whether several threads have worked together since the team last parted.
  bool isWanted() const { return is_wanted_; }
  /// Runs `work` on this thread, which must not use the host's team in any other way meanwhile.
  void gatherFor(const std::function<void()>& work);

 private:
  void serve(int member, uint32_t seen);
  void announce();
  void runOnHost(const std::function<void(int, int)>& worker);

  Host& host_;
  int thread_count_;
  bool has_head_start_;
  bool is_wanted_ = false;
  /// Zero unless it is gathered.
  int size_ = 0;
  alignas(64) std::atomic<uint32_t> announcements_ = 0;
  std::atomic<const std::function<void(int, int)>*> job_ = nullptr;
  std::atomic<bool> is_dismissed_ = false;
  alignas(64) std::atomic<int> busy_ = 0;
};

}  // namespace weft::cpu
