#include "runtime/record/fragment.h"

#include <unordered_map>

#include "ir/subgraph.h"

namespace weft {

Fragment::Fragment(Trace trace, std::span<const std::shared_ptr<Buffer>> parameters,
                   NodeSpan results)
    : trace_(std::move(trace)) {
  std::vector<bool> needed(trace_.graph.size());
  for (NodeId id = 0; id < trace_.graph.size(); ++id) needed[id] = trace_.graph.mayFail(id);
  for (const NodeId result : results) needed[result] = true;
  addAncestors(trace_.graph, needed);
  Subgraph kept = subgraphOf(trace_.graph, needed);
  trace_.graph = std::move(kept.graph);
  for (const NodeId result : results) results_.push_back(kept.numbers[result]);
  for (Operator& recorded : trace_.operators) recorded.first = kept.numbers[recorded.first];

  std::unordered_map<const Buffer*, size_t> numbers;
  for (size_t i = 0; i < parameters.size(); ++i) numbers.emplace(parameters[i].get(), i);
  for (const std::shared_ptr<Buffer>& input : trace_.inputs) {
    const auto found = numbers.find(input.get());
    parameters_.push_back(found == numbers.end() ? kConstant : found->second);
  }
  for (const Trace::Draw& draw : trace_.draws) draw_count_ += draw.count;
  trace_.writes = {};
  trace_.outputs = {};
  trace_.turns = {};
  trace_.units = {};
}

std::vector<Expr> Fragment::replay(Recorder& recorder, const Arguments& arguments,
                                   Draws draws) const {
  Trace& target = recorder.trace_;
  const auto append = [](auto& list, const auto& more) {
    const int64_t first = std::ssize(list);
    list.insert(list.end(), more.begin(), more.end());
    return first;
  };
  const int64_t first_scalar = append(target.scalars, trace_.scalars);
  // Indexed by SideTable.
  const std::array<int64_t, 5> shifts{0, 0, first_scalar, append(target.checks, trace_.checks),
                                      append(target.calls, trace_.calls)};
  for (const Trace::Draw& draw : trace_.draws) {
    target.scalars[first_scalar + draw.slot] = static_cast<int64_t>(draws.offset);
    target.scalars[first_scalar + draw.slot + 1] = static_cast<int64_t>(draws.seed);
    draws.offset += draw.count;
  }

  const Graph& graph = trace_.graph;
  std::vector<NodeId> copies(graph.size());
  auto next_operator = trace_.operators.begin();
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (; next_operator != trace_.operators.end() && next_operator->first == id; ++next_operator) {
      recorder.beginOperator(next_operator->name);
    }
    const Op op = graph[id].op;
    if (op == Op::Check) {
      const auto operand = [&](size_t i) {
        return Expr(target.graph, copies[graph.operands(id)[i]]);
      };
      if (recorder.checkOnHost(operand(0), operand(1), trace_.checks[graph.slot(id)])) continue;
    }
    if (op != Op::Input) {
      copies[id] = target.graph.addCopy(graph, id, copies,
                                        shifts[static_cast<size_t>(traitsOf(op).side_table)]);
      continue;
    }
    const size_t slot = graph.slot(id);
    const DType type = graph[id].type;
    const Ints sizes = graph.sizes(id);
    const Expr given = parameters_[slot] == kConstant
                           ? recorder.input(trace_.inputs[slot], graph.byteCount(id), type, sizes)
                           : arguments(parameters_[slot], type, sizes);
    const bool fits = given.type() == type && given.hasSizes(sizes);
    copies[id] = (fits ? given : view(given, Layout::rowMajor(sizes), type)).id();
  }

  std::vector<Expr> results;
  results.reserve(results_.size());
  for (const NodeId result : results_) results.emplace_back(target.graph, copies[result]);
  return results;
}

}  // namespace weft
