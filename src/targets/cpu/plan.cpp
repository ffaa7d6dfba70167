#include "targets/cpu/plan.h"

#include "runtime/inspect/census.h"

namespace weft::cpu {
namespace {

/// Does the work of a step, and enters it in the census if one is being taken.
void counted(const Plan::Step& step, std::string_view note, const auto& work) {
  Census* census = Census::current();
  if (census != nullptr) census->beginStep();
  work();
  if (census != nullptr) census->endStep(std::string(note) + step.name);
}

}  // namespace

void CpuPlan::arrange() {
  work = 0;
  for (const std::unique_ptr<Step>& step : steps) {
    if (step->is_library_call) continue;
    work = work && step->work ? std::optional(*work + *step->work) : std::nullopt;
  }
  if (isBrief()) return;
  waves_ = formWaves(*this, [&](size_t number) { return served[number] != nullptr; });
  if (waves_.size() == steps.size()) waves_ = std::vector<Wave>();
}

void CpuPlan::runStep(size_t number, Run& run, Run::Context& context) const {
  const Step& step = *steps[number];
  if (served[number] != nullptr && served[number]->claimPackedOperands(run)) return;
  if (step.is_library_call) run.host().team.part();
  // A library call may run a plan of its own.
  std::optional<Solo> solo;
  if (isBrief() && !step.is_library_call) solo.emplace();
  counted(step, step.is_library_call ? "library: " : "", [&] { run.perform(number, context); });
}

void CpuPlan::run(Run& run) const {
  Run::Context context;
  if (isBrief()) {
    for (size_t number = 0; number < steps.size(); ++number) runStep(number, run, context);
    return;
  }
  Team& team = run.host().team;
  team.setHeadStart(run.trace().has_head_start);
  const uint64_t jobs = team.jobs();
  if (waves_.empty()) {
    for (size_t number = 0; number < steps.size(); ++number) runStep(number, run, context);
  }
  for (const Wave& wave : waves_) {
    run.setFirstPending(wave.first_pending);
    if (wave.steps.size() == 1 || team.tasksFor(wave.work) == 1) {
      for (const size_t number : wave.steps) runStep(number, run, context);
      continue;
    }
    counted(*steps[wave.steps[0]], "beside: ", [&] {
      run.performTogether(wave.steps, context, [&] { Launch::runTogether(wave.launches, run); });
    });
  }
  // Or they would spin after a library call.
  if (team.jobs() != jobs) team.gather();
}

}  // namespace weft::cpu
