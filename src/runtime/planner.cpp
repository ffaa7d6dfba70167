#include "runtime/planner.h"

#include "ir/bytes.h"
#include "ir/printer.h"
#include "passes/pipeline.h"
#include "runtime/debug.h"

namespace weft {
namespace {

/// A plan is weighed by its key, and takes a few times as much.
constexpr size_t kPlanCacheBytes = size_t{32} << 20;
constexpr size_t kPlanOverhead = 1024;

}  // namespace

Planner::Planner(Host& host, Metrics& metrics, std::filesystem::path cache_folder)
    : metrics_(metrics),
      plans_(kPlanCacheBytes),
      kernels_(host, metrics, std::move(cache_folder)) {}

std::shared_ptr<const Plan> Planner::planFor(const Graph& graph, NodeSpan outputs) {
  std::string key = graph.key();
  appendToKey(key, outputs);
  if (std::shared_ptr<const Plan> known = plans_.find(key)) return known;

  const Stopwatch stopwatch(metrics_, Counter::CompileNanoseconds);
  if (isDebugging(DebugLevel::Code)) debugPrint("planning\n" + toString(graph));
  auto plan = std::make_shared<const Plan>(build(graph, outputs));
  metrics_.add(Counter::PlansBuilt);
  const size_t weight = key.size() + kPlanOverhead;
  plans_.insert(std::move(key), plan, weight);
  return plan;
}

Plan Planner::build(const Graph& recorded, NodeSpan outputs) {
  Schedule schedule = weft::schedule(recorded, outputs);
  Plan plan{std::move(schedule.program), std::move(schedule.inputs)};
  const Graph& graph = plan.program.graph;
  plan.steps.reserve(schedule.steps.size());
  for (size_t s = 0; s < schedule.steps.size(); ++s) {
    const Step& step = schedule.steps[s];
    Plan::Step& planned = plan.steps.emplace_back();
    planned.call = step.call;
    planned.memory = std::move(schedule.memory[s]);
    if (mayFail(graph, step)) plan.first_safe_step = s + 1;
    if (!step.isCall()) {
      planned.launch.emplace(kernels_, buildLoopNest(step.group));
    } else if (graph[step.call].op == Op::Contract) {
      planned.routine = planContraction(kernels_, graph, step);
    } else if (isRoutine(graph[step.call].op)) {
      planned.routine = planAttention(kernels_, graph, step.call);
    }
  }
  kernels_.fulfilRequests();
  return plan;
}

}  // namespace weft
