#pragma once

#include "passes/memory_plan.h"
#include "runtime/launch.h"
#include "runtime/lru_cache.h"
#include "runtime/metrics.h"

namespace weft {

/// All that is needed to run one graph again, with other inputs and scalars.
struct Plan {
  struct Step {
    /// A kernel, or else `call`.
    std::optional<Launch> launch;
    NodeId call = kNoNode;
    StepMemory memory;
  };

  std::vector<NodeId> inputs;
  std::vector<Step> steps;
  /// The steps from this one on cannot fail on bad data, and so may overwrite inputs.
  size_t first_safe_step = 0;
};

/// Finds or builds plans, and finds or compiles their kernels. Both caches are bounded.
class Planner {
 public:
  Planner(Host& host, Metrics& metrics);

  std::shared_ptr<const Plan> planFor(const Graph& graph, NodeSpan outputs);

 private:
  using Code = std::shared_ptr<const cpu::CompiledKernel>;

  Plan build(const Graph& graph, NodeSpan outputs);
  std::vector<Code> compile(const std::vector<LoopNest>& nests);

  Host& host_;
  Metrics& metrics_;
  LruCache<const Plan> plans_;
  LruCache<const cpu::CompiledKernel> kernels_;
};

}  // namespace weft
