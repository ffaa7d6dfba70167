#include "ir/attention.h"

#include "ir/attributes.h"

namespace weft {
namespace {

NodeId addAttention(Op op, std::span<const Expr> operands, const Attention& attention) {
  Ints attributes{attention.scale_slot};
  for (const Layout* layout :
       {&attention.query, &attention.key, &attention.value, &attention.gradient}) {
    appendLayout(attributes, *layout);
  }
  attributes.push_back(attention.is_causal ? 1 : 0);
  if (attention.mask) appendLayout(attributes, *attention.mask);
  std::vector<NodeId> ids;
  for (const Expr& operand : operands) ids.push_back(operand.id());
  return operands[0].graph().add(op, mathType(operands[0].type()), {}, ids, attributes);
}

Ints withHeadsInside(const Layout& layout) {
  return {layout.sizes[0], layout.sizes[2], layout.sizes[1], layout.sizes[3]};
}

}  // namespace

Attention Attention::of(const Graph& graph, NodeId id) {
  AttributeReader in(graph.attributes(id));
  const int64_t scale_slot = in.number();
  Attention result{in.layout(), in.layout(),      in.layout(), std::nullopt,
                   in.layout(), in.number() != 0, scale_slot};
  if (!in.isDone()) result.mask = in.layout();
  return result;
}

Softmax softmaxOfScores(Expr scores) {
  const DimMask row = dimBit(scores.rank() - 1);
  const Expr largest = reduce(Op::Max, scores, row);
  const Expr shift = where(equal(largest, -std::numeric_limits<double>::infinity()), 0, largest);
  const Expr grown = exp(scores - shift);
  const Expr total = sum(grown, row);
  const Expr divisor = where(equal(total, 0), 1, total);
  return {grown, 1 / divisor, shift + log(divisor)};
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
