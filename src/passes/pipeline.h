#pragma once

#include "passes/fusion.h"
#include "passes/layouts.h"
#include "passes/memory_plan.h"

namespace weft {

struct Schedule {
  /// All nodes below are this graph's.
  Rewritten program;
  /// The Input nodes that are used.
  std::vector<NodeId> inputs;
  std::vector<Placement> placements;
  std::vector<ScheduledStep> steps;
  /// One for each step.
  std::vector<StepMemory> memory;
};

/// Every pass, in order: from a graph to the steps that put its outputs in memory.
Schedule schedule(const Graph& recorded, NodeSpan recorded_outputs, const Orders& orders = {});

}  // namespace weft
