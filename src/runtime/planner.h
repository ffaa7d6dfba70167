#pragma once

#include "passes/memory_plan.h"
#include "runtime/disk_cache.h"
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

/// Finds or builds plans, and finds or compiles their kernels. Every cache is bounded.
class Planner {
 public:
  /// Kernels are also kept in `cache_folder`, unless that is empty.
  Planner(Host& host, Metrics& metrics, std::filesystem::path cache_folder);

  std::shared_ptr<const Plan> planFor(const Graph& graph, NodeSpan outputs);

 private:
  using Code = std::shared_ptr<const cpu::CompiledKernel>;

  Plan build(const Graph& graph, NodeSpan outputs);
  std::vector<Code> compile(const std::vector<LoopNest>& nests);
  /// From the disk, or else from the compiler. Any thread of the team may call it.
  Code load(const Kernel& kernel);

  Host& host_;
  Metrics& metrics_;
  LruCache<const Plan> plans_;
  LruCache<const cpu::CompiledKernel> kernels_;
  DiskCache disk_;
};

}  // namespace weft
