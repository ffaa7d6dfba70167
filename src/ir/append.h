#pragma once

#include "ir/attributes.h"
#include "ir/expr.h"

namespace weft {

/// Writes rows of its second operand into its first, whose memory is then also its Result's. It is
/// never recorded, since it is sound only where no other value has those rows: see `appends.h`.
struct Append {
  /// The scalar that has the position of the first row.
  int64_t position_slot = 0;
  int64_t dim = 0;
  Layout rows;

  static Append of(const Graph& graph, NodeId id) {
    AttributeReader in(graph.attributes(id));
    return {in.number(), in.number(), in.layout()};
  }
};

inline Expr appendRows(Expr room, Expr rows, size_t dim, int64_t position_slot) {
  const Strided found = stridedOf(rows);
  Ints attributes{position_slot, static_cast<int64_t>(dim)};
  appendLayout(attributes, found.layout);
  Graph& graph = room.graph();
  const NodeId call =
      graph.add(Op::Append, room.type(), {}, std::array{room.id(), found.source.id()}, attributes);
  constexpr std::array<int64_t, 1> kNotPreallocated{0};
  return {graph, graph.add(Op::Result, room.type(), room.sizes(), {&call, 1}, kNotPreallocated)};
}

}  // namespace weft
