// A region reads its invariant operands from outside, so a loop carries only what changes.

#include "stablehlo/arithmetic.h"
#include "stablehlo/translator.h"

namespace weft::stablehlo {

Values Translator::operandsOf(NodeId id) const {
  Values values;
  for (const NodeId operand : graph_.operands(id)) values.push_back(held(operand));
  return values;
}

Values Translator::translateRegion(NodeId id, const ControlFlow& flow, size_t region,
                                   const Values& operands, std::optional<Value>& verdict) const {
  const auto& [graph, outputs] = flow.regions[region];
  Translator inner(context_, graph);
  inner.first_scalar_ = first_scalar_ + flow.scalars.first;
  inner.first_check_ = first_check_ + flow.checks.first;
  inner.blamed_ = blamed_.value_or(id);
  inner.verdict_ = verdict;
  std::vector<NodeId> roots = outputs;
  for (NodeId node = 0; node < graph.size(); ++node) {
    if (graph[node].op == Op::Input) inner.give(node, operands[graph.slot(node)]);
    if (verdict && graph.mayFail(node)) roots.push_back(node);
  }
  inner.translate(roots);
  if (verdict) verdict = inner.verdict();
  Values results;
  for (const NodeId output : outputs) results.push_back(inner.held(output));
  return results;
}

Values Translator::translateBranch(NodeId id, const ControlFlow& flow,
                                   std::optional<Value> verdict) const {
  std::vector<Builder::Block> regions;
  regions.reserve(flow.regions.size());
  for (size_t region = 0; region < flow.regions.size(); ++region) {
    regions.push_back(context_.builder.region({}, [&](const Values& /*none*/) {
      std::optional<Value> own = verdict;
      Values results = translateRegion(id, flow, region, operandsOf(id), own);
      for (NodeId result = id; Value & value : results) value = reform(value, typeOf(++result));
      if (own) results.push_back(*own);
      return results;
    }));
  }
  const std::vector<Type> types = typesOf(regions[0].results);
  return context_.builder.add("if", {reform(operandsOf(id)[0], {DType::Bool})}, types, {},
                              std::move(regions));
}

/// The state is the Results, then a Loop's count of trips, and then the verdict.
Values Translator::translateLoop(NodeId id, const ControlFlow& flow,
                                 std::optional<Value> verdict) const {
  Builder& builder = context_.builder;
  const bool is_counted = flow.op == Op::Loop;
  const size_t count = flow.regions[0].outputs.size();
  Values operands = operandsOf(id);
  Values first;
  for (size_t i = 0; i < count; ++i) {
    const Type type = typeOf(id + 1 + i);
    first.push_back(i < flow.carried ? reform(operands[i], type)
                                     : expand(literal(builder, type.element, 0), type.sizes));
  }
  if (is_counted) first.push_back(literal(builder, indexTypeFor(flow.trips + 1), 0));
  if (verdict) first.push_back(*verdict);
  const Graph& body = flow.regions[0].graph;
  std::vector<bool> is_sliced(operands.size());
  for (NodeId node = 0; node < body.size(); ++node) {
    if (body[node].op != Op::Input || !flow.isSliced(body.slot(node))) continue;
    Type stack{body[node].type, body.sizes(node)};
    stack.sizes.insert(stack.sizes.begin(), flow.trips);
    operands[body.slot(node)] = reform(operands[body.slot(node)], stack);
    is_sliced[body.slot(node)] = true;
  }

  const auto goesOn = [&](const Values& state) {
    const Value more = is_counted
                           ? compare("LT", state[count], integerLike(state[count], flow.trips))
                           : reform(state[0], {DType::Bool});
    return Values{verdict ? more & hasPassed(state.back()) : more};
  };
  const auto makeTrip = [&](Values state) {
    Value trip;
    if (is_counted) {
      const Value done = state[count];
      trip = flow.is_reversed ? integerLike(done, flow.trips - 1) - done : done;
      state[count] = done + integerLike(done, 1);
    }
    Values given = operands;
    for (size_t i = 0; i < given.size(); ++i) {
      if (i < flow.carried) given[i] = state[i];
      if (is_sliced[i]) given[i] = entryAt(given[i], trip);
    }
    std::optional<Value> own = verdict ? std::optional(state.back()) : std::nullopt;
    const Values made = translateRegion(id, flow, 0, given, own);
    for (size_t i = 0; i < count; ++i) {
      state[i] = flow.isStacked(i) ? withEntryAt(state[i], trip, made[i])
                                   : reform(made[i], state[i].type());
    }
    if (own) state.back() = *own;
    return state;
  };
  const std::vector<Type> types = typesOf(first);
  Values last = builder.add("while", first, types, {},
                            {builder.region(types, goesOn), builder.region(types, makeTrip)});
  if (is_counted) last.erase(last.begin() + static_cast<ptrdiff_t>(count));
  return last;
}

Values Translator::translateControlFlow(NodeId id) {
  const ControlFlow flow = ControlFlow::of(graph_, id);
  const std::optional<Value> before =
      context_.reports_checks && graph_.mayFail(id) ? std::optional(verdict()) : std::nullopt;
  Values results =
      flow.op == Op::Branch ? translateBranch(id, flow, before) : translateLoop(id, flow, before);
  if (before) {
    verdict_ = results.back();
    results.pop_back();
  }
  return results;
}

}  // namespace weft::stablehlo
