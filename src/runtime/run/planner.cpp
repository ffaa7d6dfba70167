#include "runtime/run/planner.h"

#include "ir/printer.h"
#include "passes/pipeline.h"
#include "runtime/run/devices.h"
#include "support/bytes.h"
#include "support/debug.h"

namespace weft {
namespace {

constexpr size_t kPlanCacheBytes = size_t{32} << 20;
/// What the cache's own entry, a routine and a launch on a GPU take, roughly.
constexpr size_t kEntryBytes = 256;
constexpr size_t kRoutineBytes = 2048;
constexpr size_t kGpuLaunchBytes = 2048;

size_t footprintOfPlan(const Plan& plan) {
  size_t bytes = sizeof(Plan) + plan.program.graph.footprint() +
                 footprintOf(plan.program.outputs, plan.program.origins, plan.inputs, plan.steps,
                             plan.kernels);
  for (const Plan::Step& step : plan.steps) {
    bytes += footprintOf(step.memory.destinations, step.memory.releases, step.reads, step.name);
    if (step.launch) bytes += step.launch->footprint();
    if (step.routine) bytes += kRoutineBytes;
    if (step.gpu_launch) bytes += kGpuLaunchBytes;
  }
  return bytes;
}

/// Packed operands and partial sums take about as much as the values that they come from.
void countBytes(Plan::Step& planned, const Graph& graph) {
  for (const Destination& destination : planned.memory.destinations) {
    planned.result_bytes += destination.bytes;
  }
  if (planned.call == kNoNode) return;
  for (const NodeId result : resultsOf(graph, planned.call)) {
    const bool is_preallocated = graph.attributes(result)[0] != 0;
    if (!is_preallocated) planned.result_bytes += graph.byteCount(result);
  }
  for (const NodeId operand : graph.operands(planned.call)) {
    planned.scratch_bytes += graph.byteCount(operand);
  }
  constexpr int64_t kMaxRoutineScratch = int64_t{32} << 20;
  if (graph[planned.call].op != Op::Call) {
    planned.scratch_bytes = std::min(planned.scratch_bytes, kMaxRoutineScratch);
  }
}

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
  key.shrink_to_fit();
  const size_t weight = kEntryBytes + footprintOf(key) + footprintOfPlan(*plan);
  plans_.insert(std::move(key), plan, weight);
  // A plan would keep its kernels in memory, past the store's limit.
  if (const std::vector<KernelCache::Code> evicted = kernels_.takeEvicted(); !evicted.empty()) {
    plans_.eraseIf([&](const Plan& cached) {
      return std::ranges::any_of(evicted, [&](const KernelCache::Code& code) {
        return std::ranges::binary_search(cached.kernels, code.get());
      });
    });
  }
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
  countBytes(planned, graph);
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
      fixtures.copier = kernels_.request(KernelCache::Copier());
    }
    return;
  }
  fixtures.check_count += std::ssize(batch.nests[0].checks);
  for (const Destination& destination : planned.memory.destinations) {
    if (destination.base != kNoNode) fixtures.copier = kernels_.request(KernelCache::Copier());
  }
  planned.gpu_launch =
      std::make_unique<cuda::Launch>(kernels_, std::move(*batch.program), std::move(batch.nests));
}

Plan Planner::build(const Trace& trace, NodeSpan outputs) {
  Schedule schedule = weft::schedule(trace.graph, outputs);
  const Graph& graph = schedule.program.graph;
  const std::vector<std::vector<NodeId>> works = workOfSteps(schedule);
  Plan plan;
  kernels_.beginPlan();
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
  plan.kernels = kernels_.requested();
  plan.program = std::move(schedule.program);
  plan.inputs = std::move(schedule.inputs);
  return plan;
}

}  // namespace weft
