#pragma once

#include "passes/layouts.h"
#include "passes/memory_plan.h"
#include "targets/cpu/launch.h"
#include "targets/cpu/tiles/routine.h"
#include "targets/cuda/batches.h"
#include "targets/cuda/launch.h"

namespace weft {

/// All that is needed to run one graph again, with other inputs and scalars.
struct Plan {
  /// A kernel, a routine, or else a library call.
  struct Step {
    std::optional<Launch> launch;
    std::unique_ptr<cuda::Launch> gpu_launch;
    std::unique_ptr<Routine> routine;
    /// The node of a routine or a library call.
    NodeId call = kNoNode;
    StepMemory memory;
    /// The values from earlier steps, and the inputs, that it uses.
    std::vector<NodeId> reads;
    NodeId first_node = kNoNode;
    int64_t result_bytes = 0;
    /// A guess at what it allocates for itself while it runs.
    int64_t scratch_bytes = 0;
    /// After the operators of the first trace that had this plan. A library call has its own.
    std::string name;
    Cost* cost = nullptr;

    bool isLibraryCall() const { return !launch && !gpu_launch && !routine; }
  };

  /// All nodes in a plan are this graph's.
  Rewritten program;
  std::vector<NodeId> inputs;
  std::vector<Step> steps;
  /// The steps from this one on cannot fail on bad data, and so may overwrite inputs.
  size_t first_safe_step = 0;
  cuda::Fixtures gpu_fixtures;
  /// Each that its steps use, once, in order of address.
  std::vector<const MachineCode*> kernels;
};

/// Finds a graph's plan in a bounded cache, or builds it. A plan is for the current device.
class Planner {
 public:
  /// Kernels are also kept in `cache_folder`, unless that is empty.
  Planner(Host& host, Metrics& metrics, std::filesystem::path cache_folder);

  std::shared_ptr<const Plan> planFor(const Trace& trace, NodeSpan outputs);

  KernelCache& kernels() { return kernels_; }
  cuda::Graphs& replays() { return replays_; }

 private:
  Plan build(const Trace& trace, NodeSpan outputs);
  /// Describes the work of some steps of the schedule as one, and begins its requests for kernels.
  Plan::Step outline(const Trace& trace, Schedule& schedule, std::span<const size_t> steps,
                     NodeSpan work);
  void planForCpu(Plan::Step& planned, const Graph& graph, const Step& step);
  void planForGpu(Plan::Step& planned, cuda::Batch batch, cuda::Fixtures& fixtures);

  Host& host_;
  Metrics& metrics_;
  /// By device.
  std::map<int, PlanHistory> histories_;
  LruCache<const Plan> plans_;
  KernelCache kernels_;
  cuda::Graphs replays_;
  size_t plans_built_ = 0;
};

}  // namespace weft
