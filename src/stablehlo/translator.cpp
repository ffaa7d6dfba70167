#include "stablehlo/translator.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "ir/sparse_product.h"
#include "stablehlo/arithmetic.h"
#include "stablehlo/indexing.h"
#include "stablehlo/products.h"
#include "stablehlo/reductions.h"
#include "stablehlo/views.h"

namespace weft::stablehlo {

std::vector<NodeId> nodesFor(const Graph& graph, NodeSpan roots,
                             const std::function<bool(NodeId)>& is_given) {
  std::unordered_set<NodeId> seen(roots.begin(), roots.end());
  std::vector<NodeId> nodes(seen.begin(), seen.end());
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (is_given(nodes[i])) continue;
    for (const NodeId operand : graph.operands(nodes[i])) {
      if (seen.insert(operand).second) nodes.push_back(operand);
    }
  }
  std::ranges::sort(nodes);
  return nodes;
}

void Translator::translate(NodeSpan roots) {
  for (const NodeId id : nodesFor(graph_, roots, [&](NodeId n) { return held_.contains(n); })) {
    if (held_.contains(id)) continue;
    if (graph_[id].op == Op::Check) {
      check(id, valueOf(graph_.operands(id)[0]), valueOf(graph_.operands(id)[1]));
    } else if (isCall(graph_[id].op)) {
      for (NodeId result = id; const Value& value : translateCall(id))
        held_.try_emplace(++result, value);
    } else {
      held_[id] = translateValue(id);
    }
  }
}

Value Translator::valueOf(NodeId id) const { return reform(held(id), typeOf(id)); }
Value Translator::elementsOf(NodeId id) const { return reinterpret(held(id), graph_[id].type); }

Value Translator::verdict() const {
  return verdict_ ? *verdict_ : expand(literal(context_.builder, DType::I64, -1), {3});
}

Value Translator::translateValue(NodeId id) {
  Builder& builder = context_.builder;
  const auto [op, type] = std::pair(graph_[id].op, graph_[id].type);
  const NodeSpan operands = graph_.operands(id);
  if (op == Op::Cast) return expand(cast(valueOf(operands[0]), type), graph_.sizes(id));
  if (isPointwise(op)) {
    Values values;
    for (const NodeId operand : operands) values.push_back(valueOf(operand));
    return expand(compute(op, values), graph_.sizes(id));
  }
  switch (op) {
    case Op::Empty: return expand(literal(builder, type, 0), graph_.sizes(id));
    case Op::Constant: return literal(builder, type, graph_.attributes(id)[0]);
    case Op::Scalar: return scalarAt(graph_.attributes(id)[0], type);
    case Op::Iota: return positions(builder, typeOf(id));
    case Op::Anchor:
    case Op::Keep: return held(operands[0]);
    case Op::View: return select(reinterpret(held(operands[0]), type), graph_.layout(id));
    case Op::Gather:
      return gather(reinterpret(held(operands[0]), type), graph_.layout(id), displacementsOf(id));
    case Op::Pad:
      return overlay(expand(valueOf(operands[1]), graph_.sizes(id)), valueOf(operands[0]),
                     toInts(graph_.attributes(id)));
    case Op::Update:
    case Op::Scatter: return translateWrite(id);
    case Op::Reduce: return translateReduction(id);
    case Op::Scan:
      return scan(graph_.combiner(id), valueOf(operands[0]),
                  std::countr_zero(static_cast<DimMask>(graph_.attributes(id)[1])));
    default: throw InternalError("nothing stands for a node of " + std::string(nameOf(op)));
  }
}

std::vector<Displacement> Translator::displacementsOf(NodeId id) const {
  std::vector<Displacement> all;
  for (const NodeId index : graph_.indices(id))
    all.push_back({valueOf(index), graph_.indexedAxis(id, all.size())});
  return all;
}

Value Translator::translateWrite(NodeId id) const {
  const Value base = held(graph_.operands(id)[0]);
  const Value value = valueOf(graph_.operands(id)[1]);
  const Op combiner = graph_.writeCombiner(id);
  const auto write = [&](Value whole, Value part, Op by) {
    if (graph_[id].op == Op::Update) return overwrite(whole, graph_.layout(id), part);
    return scatter(whole, graph_.layout(id), displacementsOf(id), part, by, context_.keeps_order);
  };
  // The rest of the base has to keep bytes that are no bools.
  if (value.element() == DType::Bool && base.element() != DType::Bool) {
    const Op logic = combiner == Op::Add ? Op::Max : combiner == Op::Mul ? Op::Min : combiner;
    return write(reinterpret(base, DType::U8), convert(value, DType::U8), logic);
  }
  const Value written = write(reinterpret(base, value.element()), value, combiner);
  const int64_t bytes = base.type().bytes();
  if (written.type().bytes() == bytes) return written;
  // So do its last few, if they fill no element.
  return overlay(reform(base, {DType::U8, {bytes}}),
                 reform(written, {DType::U8, {written.type().bytes()}}), {0});
}

Value Translator::translateReduction(NodeId id) const {
  const Op combiner = graph_.combiner(id);
  const auto dimsOf = [&](NodeId node) { return static_cast<DimMask>(graph_.attributes(node)[1]); };
  // A pool reduces its taps in two steps.
  const NodeId operand = graph_.operands(id)[0];
  const bool goes_on = graph_[operand].op == Op::Reduce && graph_.combiner(operand) == combiner;
  const NodeId taps = goes_on ? graph_.operands(operand)[0] : operand;
  if (graph_[taps].op == Op::View && held_.contains(graph_.operands(taps)[0])) {
    const std::optional<Value> pooled =
        reduceWindows(combiner, reinterpret(held(graph_.operands(taps)[0]), graph_[id].type),
                      graph_.layout(taps), dimsOf(id) | (goes_on ? dimsOf(operand) : 0));
    if (pooled) return *pooled;
  }
  return reduce(combiner, valueOf(operand), dimsOf(id));
}

Values Translator::translateCall(NodeId id) {
  const auto [op, type] = std::pair(graph_[id].op, graph_[id].type);
  if (isControlFlow(op)) return translateControlFlow(id);
  Values v;
  for (const NodeId operand : graph_.operands(id)) v.push_back(elementsOf(operand));
  switch (op) {
    case Op::Contract: return {contract(v[0], v[1], Contraction::of(graph_, id), type)};
    case Op::ContractGroups:
      return {contractGroups(v[0], v[1], v[2], GroupedProduct::of(graph_, id), type)};
    case Op::Convolve:
      return {
          convolve(v[0], v[1], Convolution::of(graph_, id), Convolution::roleOf(graph_, id), type)};
    case Op::MultiplySparse: return {multiplySparse(id, v)};
    case Op::Attend:
    case Op::AttendBackward:
      return attend(op, v, Attention::of(graph_, id), type,
                    [&](int64_t slot, DType of) { return scalarAt(slot, of); });
    case Op::Sort: return sort(reshape(v[0], graph_.sizes(id + 1)), Sorting::of(graph_, id));
    case Op::Shard: {
      const Value x = reshape(v[0], graph_.sizes(id + 1));
      return {
          context_.builder.add("sdy.sharding_constraint", {x}, x.type(),
                               "sharding = " + context_.spell(Sharding::of(graph_, id), x.rank()))};
    }
    // A library call is a step of its own, and the rest are made only for the host's memory.
    default: throw InternalError("StableHLO cannot hold a " + std::string(nameOf(op)));
  }
}

Value Translator::multiplySparse(NodeId id, const Values& operands) {
  const SparseProduct shape = SparseProduct::of(graph_, id);
  const DType type = graph_[id].type;
  const Value places = convert(select(operands[1], shape.indices), DType::I64);
  const Layout lines{{shape.entries(), shape.columns}, {0, 1}};
  const auto lineOf = [&](int64_t row, int64_t extent) {
    const Value index = reshape(sliceAlong(places, 0, row, 1), {shape.entries()});
    check(id, compare("NE", index, clampIndex(index, extent)), index);
    return std::array{Displacement{broadcast(index, lines.sizes, {0}), {extent, shape.columns}}};
  };
  const std::array rows = lineOf(0, shape.rows);
  const Value terms =
      cast(gather(operands[0], lines, lineOf(1, shape.depth)), mathType(type)) *
      broadcast(cast(select(operands[2], shape.values), mathType(type)), lines.sizes, {0});
  return cast(scatter(expand(numberLike(terms, 0), {shape.rows, shape.columns}), lines, rows, terms,
                      Op::Add, /*keeps_order=*/false),
              type);
}

void Translator::check(NodeId id, Value failed, Value culprit) {
  if (!context_.reports_checks) return;
  Builder& builder = context_.builder;
  const int64_t count = product(failed.sizes());
  const Value place = positions(builder, {indexTypeFor(count + 1), {count}});
  const Value nowhere = integerLike(place, count);
  const Value first =
      reshape(reduce(Op::Min, choose(reshape(failed, {count}), place, nowhere), dimBit(0)), {});
  const Value blamed =
      product(culprit.sizes()) == 1 ? culprit : entryAt(reshape(culprit, {count}), first);
  Values own{literal(builder, DType::I64, blamed_.value_or(id)),
             literal(builder, DType::I64, graph_.attributes(id)[0] + first_check_),
             convert(blamed, DType::I64)};
  for (Value& each : own) each = reshape(each, {1});
  verdict_ =
      choose(compare("LT", first, nowhere) & hasPassed(verdict()), concatenate(own, 0), verdict());
}

Value Translator::hasPassed(Value verdict) {
  const Value node = reshape(sliceAlong(verdict, 0, 0, 1), {});
  return compare("LT", node, integerLike(node, 0));
}

}  // namespace weft::stablehlo
