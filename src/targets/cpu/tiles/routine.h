#pragma once

#include <memory>

#include "passes/fusion.h"
#include "runtime/memory/scratch.h"
#include "runtime/run/run.h"
#include "support/interval.h"
#include "targets/cpu/code.h"

namespace weft::cpu {

/// A step that cuts its work into cache-sized blocks, and runs generated code on each. As with a
/// Launch, the order of every sum depends on sizes alone, and not on the number of threads.
class Routine : public Plan::Step {
 public:
  struct Bindings {
    /// Indexed by node.
    std::span<std::byte* const> addresses;
    IntSpan scalars;
    NodeSpan operands;
    /// Null for sums that only the epilogue reads.
    std::byte* result = nullptr;
    Run& run;

    std::byte* operand(size_t position) const { return addresses[operands[position]]; }
  };

  void run(Run& run) const final {
    compute(run.host().team, {run.addresses(), run.trace().scalars, run.graph().operands(call),
                              run.addresses()[call + 1], run});
  }
  size_t footprint() const final { return 2048; }

  /// Whether it may keep a packed form of the operands that make its right factor.
  virtual bool keepsOperands() const { return false; }
  /// Whether that is at hand, so that the operands need not be computed. If so, it stays for the
  /// run.
  virtual bool claimPackedOperands(Run& /*run*/) const { return false; }

 protected:
  /// Whether nothing reads the result after the epilogue. Its buffer, if any, is another value's.
  bool arePassingSums() const { return std::ranges::count(memory.releases, call + 1) > 0; }

 private:
  virtual void compute(Team& team, const Bindings& bindings) const = 0;
};

/// The work of some multiplications, as a team takes it.
constexpr int64_t workOfProducts(int64_t products) { return products / 40; }

/// Calls `job` for each number below `count`, on as many threads as `products` of work repay.
inline void inTasks(Team& team, int64_t count, int64_t products, TaskRef job) {
  const int64_t tasks = std::min(team.tasksFor(workOfProducts(products)), count);
  parallelFor(team, tasks, [&](int64_t task) {
    const Interval jobs = shareOf(count, task, tasks);
    for (int64_t number = jobs.first; number < jobs.end(); ++number) job(number);
  });
}

std::unique_ptr<Routine> planContraction(KernelCache& cache, const Graph& graph,
                                         const ScheduledStep& step);
/// Null unless the contraction is a depthwise convolution that a tile can slide along.
std::unique_ptr<Routine> planDepthwise(KernelCache& cache, const Graph& graph,
                                       const ScheduledStep& step);
std::unique_ptr<Routine> planSparseProduct(KernelCache& cache, const Graph& graph,
                                           const ScheduledStep& step);
std::unique_ptr<Routine> planAttention(KernelCache& cache, const Graph& graph, NodeId id);
std::unique_ptr<Routine> planThinAttention(KernelCache& cache, const Graph& graph, NodeId id);
std::unique_ptr<Routine> planAppend(const Graph& graph, NodeId id);
std::unique_ptr<Routine> planGroupedProduct(KernelCache& cache, const Graph& graph, NodeId id);

}  // namespace weft::cpu
