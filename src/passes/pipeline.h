#pragma once

#include "passes/fusion.h"
#include "passes/memory_plan.h"

namespace weft {

struct Schedule {
  /// The Input nodes that are used.
  std::vector<NodeId> inputs;
  std::vector<Step> steps;
  /// One for each step.
  std::vector<StepMemory> memory;
};

/// Every pass, in order: from a graph to the steps that put `outputs` in memory.
Schedule schedule(const Graph& graph, NodeSpan outputs);

}  // namespace weft
