#include "runtime/record/fragment.h"

#include <algorithm>
#include <unordered_map>

#include "ir/subgraph.h"

namespace weft {
namespace {

/// `value`, which has as many bytes, with the type and sizes of the node `id`.
NodeId shapedAs(Expr value, const Graph& graph, NodeId id) {
  return view(value, Layout::rowMajor(graph.sizes(id)), graph[id].type).id();
}

}  // namespace

Fragment::Fragment(Trace trace, std::span<const Parameter> parameters, NodeSpan results,
                   std::optional<uint64_t> first_draw) {
  const Graph& recorded = trace.graph;
  std::vector<bool> needed(recorded.size());
  for (NodeId id = 0; id < recorded.size(); ++id) needed[id] = recorded.mayFail(id);
  for (const NodeId result : results) needed[result] = true;
  addAncestors(recorded, needed);
  std::unordered_map<const Buffer*, size_t> places;
  for (size_t i = 0; i < parameters.size(); ++i) places.emplace(parameters[i].stand_in.get(), i);

  trace_.scalars = std::move(trace.scalars);
  trace_.checks = std::move(trace.checks);
  trace_.calls = std::move(trace.calls);
  trace_.draws = std::move(trace.draws);
  Graph graph;
  std::vector<NodeId> copies(recorded.size());
  auto next_operator = trace.operators.begin();
  for (NodeId id = 0; id < recorded.size(); ++id) {
    for (; next_operator != trace.operators.end() && next_operator->first == id; ++next_operator) {
      checked_.operators.push_back({graph.size(), next_operator->name});
    }
    if (!needed[id]) continue;
    if (recorded[id].op != Op::Input) {
      copies[id] = graph.addCopy(recorded, id, copies);
      if (recorded[id].op == Op::Check) checks_.push_back(copies[id]);
      continue;
    }
    const std::shared_ptr<Buffer>& buffer = trace.inputs[recorded.slot(id)];
    const auto place = places.find(buffer.get());
    const size_t parameter = place == places.end() ? kConstant : place->second;
    if (const auto type = parameter == kConstant ? std::nullopt : parameters[parameter].number) {
      numbers_.emplace_back(parameter, trace_.scalars.size());
      const NodeId number = graph.add(Op::Scalar, *type, {}, {}, Ints{std::ssize(trace_.scalars)});
      trace_.scalars.push_back(0);
      copies[id] = shapedAs({graph, number}, recorded, id);
      continue;
    }
    copies[id] = graph.add(Op::Input, recorded[id].type, recorded.shape(id), {},
                           Ints{std::ssize(parameters_)});
    checked_.inputs.push_back(copies[id]);
    parameters_.push_back(parameter);
    trace_.inputs.push_back(parameter == kConstant ? buffer : nullptr);
  }
  for (const NodeId result : results) checked_.results.push_back(copies[result]);

  for (const Trace::Draw& draw : trace_.draws) {
    int64_t& offset = trace_.scalars[draw.slot];
    offset = first_draw ? static_cast<int64_t>(offset - *first_draw) : draw_count_;
    draw_count_ = std::max(draw_count_, offset + draw.count);
  }

  std::vector<bool> is_no_check(graph.size(), true);
  for (const NodeId check : checks_) is_no_check[check] = false;
  checked_.graph = std::make_shared<RepeatedGraph>(std::move(graph));
  unchecked_ = checks_.empty() ? checked_ : checked_.only(is_no_check);
}

Fragment::Form Fragment::Form::only(const std::vector<bool>& members) const {
  Subgraph part = subgraphOf(graph->graph(), members);
  Form form{std::make_shared<RepeatedGraph>(std::move(part.graph)), inputs, results, operators};
  for (NodeId& input : form.inputs) input = part.numbers[input];
  for (NodeId& result : form.results) result = part.numbers[result];
  for (Operator& each : form.operators) each.first = part.numbers[each.first];
  return form;
}

std::vector<Expr> Fragment::replay(Recorder& recorder, std::span<const Argument> arguments,
                                   Draws draws) const {
  std::vector<Expr> results;
  const auto gather = [&](NodeSpan nodes) {
    results.reserve(nodes.size());
    for (const NodeId node : nodes) results.emplace_back(recorder.graph(), node);
  };
  canBeTrace(recorder, arguments) ? gather(becomeTrace(recorder, arguments, draws))
                                  : gather(append(recorder, arguments, draws));
  return results;
}

/// Each input has to be all of a value that is in memory.
bool Fragment::canBeTrace(const Recorder& recorder, std::span<const Argument> arguments) const {
  if (recorder.length() > 0 || recorder.is_capture) return false;
  for (size_t slot = 0; slot < parameters_.size(); ++slot) {
    if (parameters_[slot] == kConstant) continue;
    const Storage& storage = *arguments[parameters_[slot]].storage;
    recorder.requireOwn(storage);
    if (!storage.buffer() || recorder.causeOfLoss(storage) != nullptr ||
        storage.bytes() != checked_.graph->graph().byteCount(checked_.inputs[slot])) {
      return false;
    }
  }
  return true;
}

void Fragment::fillScalars(std::span<int64_t> scalars, std::span<const Argument> arguments,
                           Draws draws) const {
  for (const auto& [parameter, slot] : numbers_) scalars[slot] = arguments[parameter].word;
  for (const Trace::Draw& draw : trace_.draws) {
    scalars[draw.slot] = static_cast<int64_t>(draws.offset + scalars[draw.slot]);
    scalars[draw.slot + 1] = static_cast<int64_t>(draws.seed);
  }
}

NodeSpan Fragment::becomeTrace(Recorder& recorder, std::span<const Argument> arguments,
                               Draws draws) const {
  Trace trace = trace_;
  fillScalars(trace.scalars, arguments, draws);
  for (size_t slot = 0; slot < parameters_.size(); ++slot) {
    if (parameters_[slot] != kConstant)
      trace.inputs[slot] = arguments[parameters_[slot]].storage->buffer();
  }
  trace.graph = checked_.graph->lend();
  bool all_pass = true;
  for (const NodeId check : checks_) {
    const NodeSpan operands = trace.graph.operands(check);
    all_pass &= recorder.checkOnHost(trace, operands[0], operands[1],
                                     trace.checks[trace.graph.slot(check)]);
  }
  const Form& form = all_pass ? unchecked_ : checked_;
  if (form.graph != checked_.graph) {
    checked_.graph->takeBack(std::exchange(trace.graph, form.graph->lend()));
  }
  trace.repeated = form.graph;
  trace.operators = form.operators;
  trace.turns = {recorder.trace_.turns.back()};
  trace.units = {{0, recorder.now_}};
  trace.units.reserve(form.operators.size() + 1);
  for (const Operator& each : form.operators) {
    if (each.first == trace.units.back().first) trace.units.pop_back();
    trace.units.push_back({each.first, ++recorder.now_});
  }
  for (size_t slot = 0; slot < trace.inputs.size(); ++slot) {
    trace.inputs[slot]->trace_number = recorder.trace_number_;
    trace.inputs[slot]->input = form.inputs[slot];
  }
  recorder.trace_ = std::move(trace);
  return form.results;
}

std::vector<NodeId> Fragment::append(Recorder& recorder, std::span<const Argument> arguments,
                                     Draws draws) const {
  Trace& target = recorder.trace_;
  const auto extend = [](auto& list, const auto& more) {
    const int64_t first = std::ssize(list);
    list.insert(list.end(), more.begin(), more.end());
    return first;
  };
  const int64_t first_scalar = extend(target.scalars, trace_.scalars);
  fillScalars(std::span(target.scalars).subspan(first_scalar), arguments, draws);
  for (const Trace::Draw& draw : trace_.draws) {
    target.draws.push_back({first_scalar + draw.slot, draw.count});
  }
  const SlotShifts shifts{0, 0, first_scalar, extend(target.checks, trace_.checks),
                          extend(target.calls, trace_.calls)};

  const Graph& graph = checked_.graph->graph();
  const auto load = [&](NodeId input) {
    const size_t slot = graph.slot(input);
    const DType type = graph[input].type;
    const IntSpan sizes = graph.shape(input);
    if (parameters_[slot] == kConstant) {
      return recorder.input(trace_.inputs[slot], graph.byteCount(input), type, sizes);
    }
    const auto [storage, begin] = arguments[parameters_[slot]];
    return recorder.read(*storage, type, sizes, rowMajorStrides(sizes), begin / byteSize(type));
  };
  std::vector<NodeId> copies(graph.size());
  auto next_operator = checked_.operators.begin();
  for (NodeId id = 0; id < graph.size(); ++id) {
    for (; next_operator != checked_.operators.end() && next_operator->first == id;
         ++next_operator) {
      recorder.beginOperator(next_operator->name);
    }
    const Op op = graph[id].op;
    const NodeSpan operands = graph.operands(id);
    if (op == Op::Input) {
      copies[id] = shapedAs(load(id), graph, id);
    } else if (op != Op::Check ||
               !recorder.checkOnHost(target, copies[operands[0]], copies[operands[1]],
                                     trace_.checks[graph.slot(id)])) {
      copies[id] = target.graph.addCopy(graph, id, copies, shifts);
    }
  }

  std::vector<NodeId> results;
  results.reserve(checked_.results.size());
  for (const NodeId result : checked_.results) results.push_back(copies[result]);
  return results;
}

}  // namespace weft
