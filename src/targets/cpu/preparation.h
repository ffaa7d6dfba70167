#pragma once

#include "passes/pipeline.h"
#include "targets/cpu/tiles/routine.h"

namespace weft::cpu {

/// What a plan needs only for as long as its weights are not packed.
struct Preparation {
  /// For each step, the routine for whose kept operands it works alone, or null. Such are the cast
  /// of a weight under autocast, and the unpacking of nibbles.
  std::vector<const Routine*> served;
  /// The inputs that are read only to be packed.
  std::vector<NodeId> packed_inputs;
};

/// `steps` has one for each of the schedule's.
Preparation findPreparation(const Schedule& schedule,
                            std::span<const std::unique_ptr<Plan::Step>> steps);

}  // namespace weft::cpu
