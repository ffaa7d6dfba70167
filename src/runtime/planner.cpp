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
    : host_(host),
      metrics_(metrics),
      plans_(kPlanCacheBytes),
      kernels_(host, metrics, std::move(cache_folder)) {}

std::shared_ptr<const Plan> Planner::planFor(const Trace& trace, NodeSpan outputs) {
  std::string key = trace.graph.key();
  appendToKey(key, outputs);
  if (std::shared_ptr<const Plan> known = plans_.find(key)) return known;

  const Stopwatch stopwatch(metrics_, Counter::CompileNanoseconds);
  const std::string size = std::to_string(trace.operators.size()) + " operators";
  const auto span = host_.span("plan", size);
  metrics_.addCompile("planning " + size + placeOf(trace.site) + ": " +
                      history_.add(trace, outputs));
  if (isDebugging(DebugLevel::Code)) debugPrint(toString(trace.graph));
  auto plan = std::make_shared<const Plan>(build(trace, outputs));
  metrics_.add(Counter::PlansBuilt);
  const size_t weight = key.size() + kPlanOverhead;
  plans_.insert(std::move(key), plan, weight);
  return plan;
}

Plan Planner::build(const Trace& trace, NodeSpan outputs) {
  Schedule schedule = weft::schedule(trace.graph, outputs);
  const std::vector<std::vector<NodeId>> works = workOfSteps(schedule);
  Plan plan{std::move(schedule.program), std::move(schedule.inputs)};
  const Graph& graph = plan.program.graph;
  plan.steps.reserve(schedule.steps.size());
  for (size_t s = 0; s < schedule.steps.size(); ++s) {
    const Step& step = schedule.steps[s];
    Plan::Step& planned = plan.steps.emplace_back();
    planned.call = step.call;
    planned.first_node = step.isCall() ? step.call : step.group.members[0].stage.node;
    planned.reads = readsOf(graph, step);
    planned.memory = std::move(schedule.memory[s]);
    if (mayFail(graph, step)) plan.first_safe_step = s + 1;
    if (step.isCall() && graph[step.call].op == Op::Call) continue;
    planned.name = nameOfWork(trace.operators, works[s]);
    planned.cost = &metrics_.kernelCost(planned.name);
    kernels_.beginStep(planned.name);
    if (!step.isCall()) {
      planned.launch.emplace(kernels_, buildLoopNest(graph, step.group));
    } else if (graph[step.call].op == Op::Contract) {
      planned.routine = planContraction(kernels_, graph, step);
    } else if (graph[step.call].op == Op::MultiplySparse) {
      planned.routine = planSparseProduct(kernels_, graph, step);
    } else {
      planned.routine = planAttention(kernels_, graph, step.call);
    }
  }
  kernels_.fulfilRequests(trace.site);
  return plan;
}

}  // namespace weft
