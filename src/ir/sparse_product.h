#pragma once

#include "ir/expr.h"

namespace weft {

/// A sparse matrix times a dense one. The operands are the dense matrix, which is row-major, and
/// the values that hold the sparse one's indices and entries. Entries are in any order, and may
/// share a place.
struct SparseProduct {
  /// The error for an index outside the matrix, as for a Check.
  int64_t check_slot = 0;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  /// Of sizes (2, entries): the rows, and then the positions along the depth.
  Layout indices;
  Layout values;

  static SparseProduct of(const Graph& graph, NodeId id);
  int64_t entries() const { return values.sizes[0]; }
};

Expr multiplySparse(int64_t rows, Expr indices, Expr values, Expr dense, int64_t check_slot);

}  // namespace weft
