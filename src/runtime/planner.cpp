#include "runtime/planner.h"

#include "ir/bytes.h"
#include "ir/printer.h"
#include "passes/pipeline.h"
#include "runtime/debug.h"
#include "runtime/devices.h"

namespace weft {
namespace {

/// A plan is weighed by its key, and takes a few times as much.
constexpr size_t kPlanCacheBytes = size_t{32} << 20;
constexpr size_t kPlanOverhead = 1024;

template <typename Element>
void append(std::vector<Element>& list, std::vector<Element> more) {
  if (list.empty()) {
    list = std::move(more);
  } else {
    std::ranges::move(more, std::back_inserter(list));
  }
}

}  // namespace

Planner::Planner(Host& host, Metrics& metrics, std::filesystem::path cache_folder)
    : host_(host),
      metrics_(metrics),
      plans_(kPlanCacheBytes),
      kernels_(host, metrics, std::move(cache_folder)) {}

std::shared_ptr<const Plan> Planner::planFor(const Trace& trace, NodeSpan outputs) {
  std::string key = trace.graph.key();
  appendToKey(key, outputs);
  const int device = currentDevice();
  key += static_cast<char>(device);
  if (std::shared_ptr<const Plan> known = plans_.find(key)) return known;

  const Stopwatch stopwatch(metrics_, Counter::CompileNanoseconds);
  const std::string size = std::to_string(trace.operators.size()) + " operators";
  const auto span = host_.span("plan", size);
  metrics_.addCompile("planning " + size + placeOf(trace.site) + ": " +
                      histories_[device].add(trace, outputs));
  if (isDebugging(DebugLevel::Code)) debugPrint(toString(trace.graph));
  auto plan = std::make_shared<const Plan>(build(trace, outputs));
  metrics_.add(Counter::PlansBuilt);
  const size_t weight = key.size() + kPlanOverhead;
  plans_.insert(std::move(key), plan, weight);
  return plan;
}

Plan::Step Planner::outline(const Trace& trace, Schedule& schedule, std::span<const size_t> steps,
                            NodeSpan work) {
  const Graph& graph = schedule.program.graph;
  const Step& first = schedule.steps[steps[0]];
  Plan::Step planned;
  planned.call = first.call;
  planned.first_node = first.isCall() ? first.call : first.group.members[0].stage.node;
  for (const size_t s : steps) {
    append(planned.reads, readsOf(graph, schedule.steps[s]));
    append(planned.memory.destinations, std::move(schedule.memory[s].destinations));
    append(planned.memory.releases, std::move(schedule.memory[s].releases));
  }
  if (first.isCall() && graph[first.call].op == Op::Call) return planned;
  planned.name = nameOfWork(trace.operators, work);
  planned.cost = &metrics_.kernelCost(planned.name);
  kernels_.beginStep(planned.name);
  return planned;
}

void Planner::planForCpu(Plan::Step& planned, const Graph& graph, const Step& step) {
  if (!step.isCall()) {
    planned.launch.emplace(kernels_, buildLoopNest(graph, step.group));
  } else if (graph[step.call].op == Op::Contract) {
    planned.routine = planContraction(kernels_, graph, step);
  } else if (graph[step.call].op == Op::MultiplySparse) {
    planned.routine = planSparseProduct(kernels_, graph, step);
  } else if (graph[step.call].op != Op::Call) {
    planned.routine = planAttention(kernels_, graph, step.call);
  }
}

void Planner::planForGpu(Plan::Step& planned, cuda::Batch batch, cuda::Fixtures& fixtures) {
  if (!batch.program) {
    ensure(planned.cost == nullptr, "a GPU has no routines");
    if (!planned.memory.destinations.empty()) {
      kernels_.beginStep("a library call");
      fixtures.copier = kernels_.request(KernelStore::Copier());
    }
    return;
  }
  fixtures.check_count += std::ssize(batch.nests[0].checks);
  for (const Destination& destination : planned.memory.destinations) {
    if (destination.base != kNoNode) fixtures.copier = kernels_.request(KernelStore::Copier());
  }
  planned.gpu_launch =
      std::make_unique<cuda::Launch>(kernels_, std::move(*batch.program), std::move(batch.nests));
}

Plan Planner::build(const Trace& trace, NodeSpan outputs) {
  Schedule schedule = weft::schedule(trace.graph, outputs);
  const Graph& graph = schedule.program.graph;
  const std::vector<std::vector<NodeId>> works = workOfSteps(schedule);
  Plan plan;
  plan.steps.reserve(schedule.steps.size());
  const auto add = [&](std::span<const size_t> steps) -> Plan::Step& {
    if (mayFail(graph, schedule.steps[steps[0]])) plan.first_safe_step = plan.steps.size() + 1;
    return plan.steps.emplace_back(outline(trace, schedule, steps, works[steps[0]]));
  };
  if (currentGpu() == nullptr) {
    for (size_t s = 0; s < works.size(); ++s) planForCpu(add({&s, 1}), graph, schedule.steps[s]);
  } else {
    plan.gpu_fixtures.serial = plans_built_++;
    for (cuda::Batch& batch : cuda::batchesOf(schedule)) {
      Plan::Step& planned = add(batch.steps);
      planForGpu(planned, std::move(batch), plan.gpu_fixtures);
    }
  }
  kernels_.fulfilRequests(trace.site);
  plan.program = std::move(schedule.program);
  plan.inputs = std::move(schedule.inputs);
  return plan;
}

}  // namespace weft
