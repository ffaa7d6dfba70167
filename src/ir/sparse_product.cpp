#include "ir/sparse_product.h"

#include <array>

#include "ir/attributes.h"

namespace weft {

SparseProduct SparseProduct::of(const Graph& graph, NodeId id) {
  AttributeReader in(graph.attributes(id));
  return {in.number(), in.number(), in.number(), in.number(), in.layout(), in.layout()};
}

Expr multiplySparse(int64_t rows, Expr indices, Expr values, Expr dense, int64_t check_slot) {
  // Through views, so that a transpose still finds what is kept beside the indices' buffer.
  const Strided places = stridedOf(indices);
  const Strided entries = stridedOf(values);
  Ints attributes{check_slot, rows, dense.size(0), dense.size(1)};
  appendLayout(attributes, places.layout);
  appendLayout(attributes, entries.layout);
  Graph& graph = dense.graph();
  const std::array operands{withoutReshapes(dense).id(), places.source.id(), entries.source.id()};
  const NodeId call = graph.add(Op::MultiplySparse, dense.type(), {}, operands, attributes);
  return resultOfRoutine(graph, call, Ints{rows, dense.size(1)});
}

}  // namespace weft
