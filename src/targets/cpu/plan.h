#pragma once

#include "targets/cpu/tiles/routine.h"

namespace weft::cpu {

/// Runs its steps on the host's team of threads.
struct CpuPlan final : Plan {
  void run(Run& run) const override;

  /// See `Preparation`.
  std::vector<const Routine*> served;
};

}  // namespace weft::cpu
