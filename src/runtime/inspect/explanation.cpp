#include "runtime/inspect/explanation.h"

#include <algorithm>
#include <sstream>
#include <utility>

#include "codegen/loop_nest.h"
#include "ir/control_flow.h"
#include "ir/printer.h"
#include "ir/subgraph.h"
#include "stablehlo/module.h"
#include "stablehlo/segments.h"

namespace weft {
namespace {

/// The ancestors of `wanted`, with the checks of their operators.
std::vector<bool> relevantNodes(const Trace& trace, NodeSpan wanted) {
  const Graph& graph = trace.graph;
  std::vector<bool> members(graph.size());
  for (const NodeId id : wanted) members[id] = true;
  addAncestors(graph, members);
  std::vector<bool> takes_part(trace.operators.size() + 1);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (members[id] && graph[id].op != Op::Input)
      takes_part[operatorOf(trace.operators, id)] = true;
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::Check) members[id] = takes_part[operatorOf(trace.operators, id)];
  }
  addAncestors(graph, members);
  return members;
}

std::string listing(const Graph& graph, Operators operators) {
  std::string text;
  size_t current = operators.size();
  for (NodeId id = 0; id < graph.size(); ++id) {
    const size_t position = operatorOf(operators, id);
    if (position != current && graph[id].op != Op::Input) {
      text.append(operatorName(operators, id)).append(":\n");
      current = position;
    }
    text += "  " + toString(graph, id) + '\n';
  }
  return text;
}

std::vector<Explanation::Part> partsOf(const Schedule& schedule, Operators operators) {
  using Kind = Explanation::Kind;
  const Graph& graph = schedule.program.graph;
  std::vector<Explanation::Part> parts;
  std::vector<size_t> makers(graph.size());
  const auto stores = [&](NodeId id) {
    parts.back().results.push_back('%' + std::to_string(schedule.program.originOf(id)) + ' ' +
                                   typeToString(graph, id));
    makers[id] = parts.size() - 1;
  };
  for (const NodeId input : schedule.inputs) {
    parts.push_back({Kind::Input, "input"});
    stores(input);
  }
  const std::vector<std::vector<NodeId>> works = workOfSteps(schedule);
  for (size_t s = 0; s < works.size(); ++s) {
    const ScheduledStep& step = schedule.steps[s];
    const Kind kind = !step.isCall()                       ? Kind::Kernel
                      : isRoutine(graph[step.call].op)     ? Kind::Routine
                      : isControlFlow(graph[step.call].op) ? Kind::ControlFlow
                                                           : Kind::LibraryCall;
    Explanation::Part& part = parts.emplace_back(kind, nameOfWork(operators, works[s]));
    if (step.isCall()) std::ranges::for_each(resultsOf(graph, step.call), stores);
    for (const Member& member : step.group.members) {
      if (member.escapes && graph[member.node()].op != Op::Check) stores(member.node());
    }
    for (const NodeId read : readsOf(graph, step)) {
      if (makers[read] + 1 < parts.size() && std::ranges::count(part.reads, makers[read]) == 0) {
        part.reads.push_back(makers[read]);
      }
    }
    if (kind == Kind::ControlFlow) {
      for (const Region& region : ControlFlow::of(graph, step.call).regions) {
        for (const Explanation::Part& inner :
             partsOf(weft::schedule(region.graph, region.outputs), {}))
          part.code += inner.code;
      }
    }
    if (!step.hasKernel()) continue;
    part.code = toString(
        (step.isCall() ? buildBlockNest(step.group) : buildLoopNest(graph, step.group)).kernel);
  }
  return parts;
}

std::vector<Explanation::Part> segmentsAsParts(const Graph& graph, NodeSpan outputs,
                                               Operators operators) {
  using Kind = Explanation::Kind;
  std::vector<Explanation::Part> parts;
  std::vector<size_t> makers(graph.size());
  const auto stores = [&](NodeId id) {
    parts.back().results.push_back('%' + std::to_string(id) + ' ' + typeToString(graph, id));
    makers[id] = parts.size() - 1;
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::Input) continue;
    parts.push_back({Kind::Input, "input"});
    stores(id);
  }
  for (const auto& segment : stablehlo::segmentsOf(graph, outputs, /*checks_first=*/false)) {
    const bool is_call = segment.call != kNoNode;
    Explanation::Part& part = parts.emplace_back(
        is_call ? Kind::LibraryCall : Kind::Executable,
        nameOfWork(operators, is_call ? NodeSpan(&segment.call, 1) : segment.work));
    stablehlo::Program program{graph, {}, segment.outputs, segment.checks};
    for (const NodeId id : segment.arguments) {
      program.arguments.push_back({id, {graph[id].type, graph.sizes(id)}});
      if (std::ranges::count(part.reads, makers[id]) == 0) part.reads.push_back(makers[id]);
    }
    std::ranges::for_each(segment.outputs, stores);
    if (!is_call) part.code = stablehlo::print(program).text();
  }
  return parts;
}

}  // namespace

Explanation explain(const Trace& trace, NodeSpan wanted, NodeSpan kept, bool as_whole_graphs) {
  const std::vector<bool> members = relevantNodes(trace, wanted);
  const Subgraph relevant = subgraphOf(trace.graph, members);
  std::vector<Operator> operators = trace.operators;
  for (Operator& recorded : operators) recorded.first = relevant.numbers[recorded.first];
  std::vector<NodeId> outputs;
  for (const NodeId id : kept) {
    if (members[id]) outputs.push_back(relevant.numbers[id]);
  }
  return {listing(relevant.graph, operators),
          as_whole_graphs ? segmentsAsParts(relevant.graph, outputs, operators)
                          : partsOf(schedule(relevant.graph, outputs), operators)};
}

std::string toString(const Explanation& explanation) {
  if (explanation.graph.empty()) return "Nothing is pending: the values are ready, or running.\n";
  constexpr std::array kKinds{"",          "kernel", "tiled kernel", "library call", "control flow",
                              "executable"};
  std::ostringstream out;
  out << "Pending graph\n\n" << explanation.graph;
  int number = 0;
  for (const Explanation::Part& part : explanation.parts) {
    if (part.kind == Explanation::Kind::Input) continue;
    out << "\nStep " << ++number << ", " << kKinds[static_cast<size_t>(part.kind)] << ' '
        << part.name;
    const char* separator = ", stores ";
    for (const std::string& result : part.results) out << std::exchange(separator, ", ") << result;
    out << '\n' << part.code;
  }
  return out.str();
}

}  // namespace weft
