#include "ir/contraction.h"

#include <array>

#include "ir/attributes.h"

namespace weft {

Contraction Contraction::of(const Graph& graph, NodeId id) {
  AttributeReader in(graph.attributes(id));
  Contraction result{in.layout(), in.layout(), in.number(), in.number() != 0};
  while (!in.isDone()) {
    result.margins.push_back(
        {in.number(), in.number(), in.number(), in.number(), in.number(), in.number()});
  }
  return result;
}

Layout Contraction::linesOf(const Layout& factor) const {
  return factor.dimensions(1, factor.rank() - depth_rank);
}

Layout Contraction::depthOf(const Layout& factor) const {
  return factor.dimensions(factor.rank() - depth_rank, factor.rank());
}

Expr contract(Expr left, Expr right, const Contraction& contraction) {
  Ints attributes;
  attributes.reserve(32);
  appendLayout(attributes, contraction.left);
  appendLayout(attributes, contraction.right);
  attributes.insert(attributes.end(), {contraction.depth_rank, contraction.batch_follows_rows});
  for (const Margin& m : contraction.margins) {
    attributes.insert(attributes.end(),
                      {m.row_dim, m.depth_dim, m.start, m.step, m.dilation, m.size});
  }

  Ints sizes = contraction.linesOf(contraction.left).sizes;
  if (contraction.batch() > 1) {
    sizes.insert(contraction.batch_follows_rows ? sizes.end() : sizes.begin(), contraction.batch());
  }
  for (const int64_t size : contraction.linesOf(contraction.right).sizes) sizes.push_back(size);
  Graph& graph = left.graph();
  const NodeId call =
      graph.add(Op::Contract, left.type(), {}, std::array{left.id(), right.id()}, attributes);
  return resultOfRoutine(graph, call, sizes);
}

}  // namespace weft
