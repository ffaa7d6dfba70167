#pragma once

#include <optional>

#include "codegen/loop_nest.h"
#include "runtime/run/plan.h"
#include "targets/cpu/code.h"

namespace weft::cpu {

/// A compiled kernel, bound to sizes and cut into tasks. How rows are split depends on the sizes
/// alone, so a reduction gives the same bits on any number of threads.
class Launch final : public Plan::Step {
 public:
  Launch(KernelCache& cache, LoopNest nest);

  void run(Run& run) const override;
  size_t footprint() const override;

 private:
  void runTask(int64_t task, const int64_t* arguments, Slice slice) const;

  KernelCache::Code code_;
  Arguments arguments_;
  int64_t items_ = 1;
  int64_t tasks_ = 1;
  int64_t row_extent_ = 0;
  int64_t part_extent_ = 0;
  /// How much of a part one call does.
  int64_t band_extent_ = 1;
  int64_t parts_ = 1;
  int64_t partial_bytes_ = 0;
  int64_t row_bytes_ = 0;
  int64_t spilled_rows_ = 0;
};

}  // namespace weft::cpu
