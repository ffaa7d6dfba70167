#include "targets/cpu/plan.h"

namespace weft::cpu {

void CpuPlan::run(Run& run) const {
  Team& team = run.host().team;
  team.setHeadStart(run.trace().has_head_start);
  const uint64_t jobs = team.jobs();
  Run::Context context;
  for (size_t s = 0; s < steps.size(); ++s) {
    if (steps[s]->is_library_call) team.part();
    if (served[s] == nullptr || !served[s]->claimPackedOperands(run)) run.perform(s, context);
  }
  // Or they would spin after a library call.
  if (team.jobs() != jobs) team.gather();
}

}  // namespace weft::cpu
