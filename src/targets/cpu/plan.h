#pragma once

#include "targets/cpu/tiles/routine.h"
#include "targets/cpu/waves.h"

namespace weft::cpu {

/// Runs its steps on the host's team of threads.
struct CpuPlan final : Plan {
  CpuPlan() { can_undo_writes = true; }

  /// Decides how its steps share the threads, once all else is set.
  void arrange();
  void run(Run& run) const override;

  /// See `Preparation`.
  std::vector<const Routine*> served;

 private:
  /// If so, it leaves the team alone.
  bool isBrief() const { return work && *work < kBriefWork; }
  void runStep(size_t number, Run& run, Run::Context& context) const;

  /// If there are none, the steps run one by one.
  std::vector<Wave> waves_;
};

}  // namespace weft::cpu
