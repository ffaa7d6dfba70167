#pragma once

#include "ir/attributes.h"
#include "ir/contraction.h"

namespace weft {

/// One matrix product for each of some groups, whose sizes are data: the experts of a mixture.
///
/// The operands of ContractGroups are the two factors, as for a Contract, and an I32 for each group
/// that says where it ends. Each end is clamped between the one before and the extent.
///
/// The groups share out the rows of the left factor, and each has a right factor of its own. The
/// result is row-major over rows and columns, with zeros after the last group. Or else they share
/// out the depth of both, and the result is over groups, rows and columns.
struct GroupedProduct {
  /// Over rows and depth.
  Layout left;
  /// Over groups (or just one, if they split the depth), columns and depth.
  Layout right;
  bool splits_depth = false;

  static GroupedProduct of(const Graph& graph, NodeId id) {
    AttributeReader in(graph.attributes(id));
    return {in.layout(), in.layout(), in.number() != 0};
  }

  int64_t rows() const { return left.sizes[0]; }
  int64_t columns() const { return right.sizes[1]; }
  int64_t depth() const { return left.sizes[1]; }
};

inline Expr contractGroups(Expr left, Expr right, Expr ends, const GroupedProduct& shape) {
  Ints attributes;
  appendLayout(attributes, shape.left);
  appendLayout(attributes, shape.right);
  attributes.push_back(shape.splits_depth ? 1 : 0);
  Ints sizes{shape.rows(), shape.columns()};
  if (shape.splits_depth) sizes.insert(sizes.begin(), ends.size(0));
  Graph& graph = left.graph();
  const std::array operands{left.id(), right.id(), withoutReshapes(ends).id()};
  return resultOfRoutine(
      graph, graph.add(Op::ContractGroups, sumTypeOf(left.type()), {}, operands, attributes),
      sizes);
}

}  // namespace weft
