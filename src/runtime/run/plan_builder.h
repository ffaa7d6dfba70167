#pragma once

#include "passes/pipeline.h"
#include "runtime/run/plan.h"

namespace weft {

/// Runs a Call node.
struct CallStep : Plan::Step {
  void run(Run& run) const override;
};

/// For a target that compiles loop nests: runs the passes, and describes each step that the target
/// makes of their schedule.
class PlanBuilder {
 public:
  PlanBuilder(const PlanRequest& request, Plan& plan);

  const Schedule& schedule() const { return schedule_; }

  /// Adds the step that `make` returns, which does the work of some steps of the schedule.
  Plan::Step& add(std::span<const size_t> steps,
                  const std::function<std::unique_ptr<Plan::Step>()>& make);
  void finish();

 private:
  const PlanRequest& request_;
  Plan& plan_;
  Schedule schedule_;
  std::vector<std::vector<NodeId>> works_;
};

}  // namespace weft
