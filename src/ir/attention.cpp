#include "ir/attention.h"

#include "ir/attributes.h"

namespace weft {
namespace {

NodeId addAttention(Op op, std::span<const Expr> operands, const Attention& attention) {
  std::vector<NodeId> ids;
  for (const Expr& operand : operands) ids.push_back(operand.id());
  return operands[0].graph().add(op, mathType(operands[0].type()), {}, ids, attention.attributes());
}

Ints withHeadsInside(const Layout& layout) {
  return {layout.sizes[0], layout.sizes[2], layout.sizes[1], layout.sizes[3]};
}

}  // namespace

Attention Attention::of(const Graph& graph, NodeId id) {
  AttributeReader in(graph.attributes(id));
  const int64_t scale_slot = in.number();
  Attention result{in.layout(),      in.layout(), in.layout(),      std::nullopt, in.layout(),
                   in.number() != 0, scale_slot,  in.number() != 0, in.number()};
  if (!in.isDone()) result.mask = in.layout();
  return result;
}

Ints Attention::attributes() const {
  Ints all{scale_slot};
  for (const Layout* layout : {&query, &key, &value, &gradient}) appendLayout(all, *layout);
  all.insert(all.end(), {is_causal ? 1 : 0, drops ? 1 : 0, key_count_slot});
  if (mask) appendLayout(all, *mask);
  return all;
}

std::array<Expr, 2> attend(std::span<const Expr> operands, const Attention& attention) {
  Graph& graph = operands[0].graph();
  const NodeId call = addAttention(Op::Attend, operands, attention);
  return {resultOfRoutine(graph, call, withHeadsInside(attention.query)),
          resultOfRoutine(graph, call, IntSpan(attention.query.sizes).first(3))};
}

std::array<Expr, 3> attendBackward(std::span<const Expr> operands, const Attention& attention) {
  Graph& graph = operands[0].graph();
  const NodeId call = addAttention(Op::AttendBackward, operands, attention);
  return {resultOfRoutine(graph, call, withHeadsInside(attention.query)),
          resultOfRoutine(graph, call, withHeadsInside(attention.key)),
          resultOfRoutine(graph, call, withHeadsInside(attention.value))};
}

}  // namespace weft
