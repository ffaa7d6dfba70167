#pragma once

#include "codegen/loop_nest.h"
#include "runtime/run/plan.h"
#include "support/interval.h"
#include "targets/cpu/code.h"

namespace weft::cpu {

/// A compiled kernel, bound to sizes and cut into tasks. How rows are split depends on the sizes
/// alone, so a reduction gives the same bits on any number of threads.
class Launch final : public Plan::Step {
 public:
  Launch(KernelCache& cache, LoopNest nest);

  void run(Run& run) const override;
  size_t footprint() const override;

  /// Whether it only makes whole new values, and cannot fail.
  bool canRunBesideOthers() const;
  /// For some that can, and that are independent: their tasks make one job.
  static void runTogether(std::span<const Launch* const> launches, Run& run);

 private:
  /// What the tasks of one run share.
  struct Call {
    const int64_t* arguments;
    Slice slice;
    Memory partials;
  };

  /// A scatter's index, as `Kernel::rowIndex` finds it.
  struct RowIndex {
    int32_t address_argument;
    int64_t stride;
    int64_t last;
  };

  Call callFor(const Run& run, int64_t* arguments) const;
  int64_t tasksOf(int64_t wanted, const Team& team) const;
  void runBands(const int64_t* arguments, Slice slice, Interval rows) const;
  void runTask(const Call& call, int64_t task, int64_t tasks) const;
  void runSorted(Team& team, const Call& call, int64_t tasks) const;
  void combineParts(const Call& call, Interval items) const;

  KernelCache::Code code_;
  Arguments arguments_;
  int64_t items_ = 1;
  /// So many go through all parts before the next do. A thread then keeps to one stretch of
  /// memory, such as its images of a batch, as it does in the kernels before and after.
  int64_t run_items_ = 1;
  /// It has no more tasks than this unless threads would be idle.
  int64_t efficient_tasks_ = 1;
  int64_t row_extent_ = 0;
  int64_t part_extent_ = 0;
  /// How much of a part one call does.
  int64_t band_extent_ = 1;
  int64_t parts_ = 1;
  int64_t partial_bytes_ = 0;
  int64_t row_bytes_ = 0;
  int64_t spilled_rows_ = 0;
  std::optional<RowIndex> row_index_;
};

}  // namespace weft::cpu
