#include "runtime/run/plan_builder.h"

#include <algorithm>

#include "ir/control_flow.h"
#include "runtime/run/run.h"

namespace weft {
namespace {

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
  if (!planned.is_library_call) {
    planned.scratch_bytes = std::min(planned.scratch_bytes, kMaxRoutineScratch);
  }
}

/// An interrupt ends a While as a failure would, however deep it lies.
bool mayBeInterrupted(const Graph& graph, NodeId id) {
  if (!isControlFlow(graph[id].op)) return false;
  for (const Region& region : ControlFlow::of(graph, id).regions) {
    for (NodeId inner = 0; inner < region.graph.size(); ++inner) {
      if (mayBeInterrupted(region.graph, inner)) return true;
    }
  }
  return graph[id].op == Op::While;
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

void CallStep::run(Run& run) const {
  std::vector<Memory> arguments;
  for (const NodeId operand : run.graph().operands(call)) arguments.push_back(run.value(operand));
  const std::vector<NodeId> nodes = resultsOf(run.graph(), call);
  std::vector<Memory> results;
  results.reserve(nodes.size());
  for (const NodeId node : nodes) results.push_back(run.take(node));
  run.libraryCall(call).run(arguments, results);
  for (size_t i = 0; i < nodes.size(); ++i) run.set(nodes[i], std::move(results[i]));
}

PlanBuilder::PlanBuilder(const PlanRequest& request, Plan& plan)
    : request_(request),
      plan_(plan),
      schedule_(weft::schedule(request.trace.graph, request.outputs, request.orders)),
      works_(workOfSteps(schedule_)) {
  plan.steps.reserve(schedule_.steps.size());
}

Plan::Step& PlanBuilder::add(std::span<const size_t> steps,
                             const std::function<std::unique_ptr<Plan::Step>()>& make) {
  const Graph& graph = schedule_.program.graph;
  const ScheduledStep& first = schedule_.steps[steps[0]];
  const bool calls_library = first.isCall() && graph[first.call].op == Op::Call;
  std::string name = calls_library ? std::string(graph.callName(first.call))
                                   : nameOfWork(request_.trace.operators, works_[steps[0]]);
  request_.kernels.beginStep(calls_library ? "a library call" : name);

  Plan::Step& planned = *plan_.steps.emplace_back(make());
  const bool has_regions = first.isCall() && isControlFlow(graph[first.call].op);
  if (mayFail(graph, first) || (has_regions && mayBeInterrupted(graph, first.call)))
    plan_.first_safe_step = plan_.steps.size();
  planned.call = first.call;
  planned.is_library_call = calls_library;
  planned.first_node = first.isCall() ? first.call : first.group.members[0].stage.node;
  for (const size_t s : steps) {
    append(planned.reads, readsOf(graph, schedule_.steps[s]));
    append(planned.memory.destinations, std::move(schedule_.memory[s].destinations));
    append(planned.memory.releases, std::move(schedule_.memory[s].releases));
  }
  countBytes(planned, graph);
  // The steps of a region account for its work.
  if (!calls_library && !has_regions) {
    planned.cost = &request_.metrics.kernelCost(name);
  } else if (calls_library && !name.empty()) {
    planned.cost = &request_.metrics.libraryCost(name);
  }
  planned.name = std::move(name);
  return planned;
}

void PlanBuilder::finish() {
  plan_.program = std::move(schedule_.program);
  plan_.inputs = std::move(schedule_.inputs);
}

}  // namespace weft
