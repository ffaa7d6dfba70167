#pragma once

#include "passes/layouts.h"
#include "passes/memory_plan.h"
#include "runtime/launch.h"
#include "runtime/routine.h"

namespace weft {

/// All that is needed to run one graph again, with other inputs and scalars.
struct Plan {
  /// A kernel, a routine, or else a library call.
  struct Step {
    std::optional<Launch> launch;
    std::unique_ptr<Routine> routine;
    /// The node of a routine or a library call.
    NodeId call = kNoNode;
    StepMemory memory;
    /// The values from earlier steps, and the inputs, that it uses.
    std::vector<NodeId> reads;
    NodeId first_node = kNoNode;
    /// After the operators of the first trace that had this plan. A library call has its own.
    std::string name;
    Cost* cost = nullptr;

    bool isLibraryCall() const { return !launch && !routine; }
  };

  /// All nodes in a plan are this graph's.
  Rewritten program;
  std::vector<NodeId> inputs;
  std::vector<Step> steps;
  /// The steps from this one on cannot fail on bad data, and so may overwrite inputs.
  size_t first_safe_step = 0;
};

/// Finds a graph's plan in a bounded cache, or builds it.
class Planner {
 public:
  /// Kernels are also kept in `cache_folder`, unless that is empty.
  Planner(Host& host, Metrics& metrics, std::filesystem::path cache_folder);

  std::shared_ptr<const Plan> planFor(const Trace& trace, NodeSpan outputs);

  KernelStore& kernels() { return kernels_; }

 private:
  Plan build(const Trace& trace, NodeSpan outputs);

  Host& host_;
  Metrics& metrics_;
  PlanHistory history_;
  LruCache<const Plan> plans_;
  KernelStore kernels_;
};

}  // namespace weft
