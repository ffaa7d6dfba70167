#include "runtime/record/operators.h"

#include <algorithm>

namespace weft {
namespace {

constexpr size_t kMaxNamedOperators = 8;

}  // namespace

size_t operatorOf(Operators operators, NodeId id) {
  const auto after = std::ranges::upper_bound(operators, id, {}, &Operator::first);
  return after == operators.begin() ? operators.size() : after - operators.begin() - 1;
}

std::string_view operatorName(Operators operators, NodeId id) {
  const size_t position = operatorOf(operators, id);
  if (position == operators.size()) return "copy";
  const std::string_view name = operators[position].name;
  return name.substr(name.rfind(':') + 1);
}

std::vector<std::vector<NodeId>> workOfSteps(const Schedule& schedule) {
  const Graph& graph = schedule.program.graph;
  std::vector<std::vector<NodeId>> works;
  std::vector<const ScheduledStep*> seen_by(graph.size());
  std::vector<NodeId> waiting;
  for (const ScheduledStep& step : schedule.steps) {
    std::vector<NodeId>& work = works.emplace_back();
    if (step.isCall()) work.push_back(step.call);
    for (const Member& member : step.group.members) {
      work.push_back(member.stage.node);
      waiting.push_back(member.stage.node);
    }
    while (!waiting.empty()) {
      const NodeId id = waiting.back();
      waiting.pop_back();
      for (const NodeId operand : graph.operands(id)) {
        if (schedule.placements[operand] != Placement::Inline || seen_by[operand] == &step)
          continue;
        seen_by[operand] = &step;
        waiting.push_back(operand);
        // A trivial node may come from an operator that the step has no other part in.
        if (!has(graph[operand].op, trait::kTrivial)) work.push_back(operand);
      }
    }
    for (NodeId& id : work) id = schedule.program.originOf(id);
    std::ranges::sort(work);
  }
  return works;
}

std::string nameOfWork(Operators operators, NodeSpan work) {
  std::vector<std::string_view> names;
  std::string text;
  for (const NodeId id : work) {
    const std::string_view name = operatorName(operators, id);
    if (std::ranges::find(names, name) != names.end()) continue;
    if (names.size() == kMaxNamedOperators) return text + "+...";
    text.append(names.empty() ? "" : "+").append(name);
    names.push_back(name);
  }
  return text;
}

}  // namespace weft
