#pragma once

#include <array>

#include "ir/expr.h"

namespace weft {

/// A Sort is stable. NaNs are equal, and larger than any number, and the two zeros are equal. Its
/// Results are the sorted values, and for each, as I64, where along the dimension it came from.
struct Sorting {
  int64_t dim = 0;
  bool is_descending = false;

  static Sorting of(const Graph& graph, NodeId id) {
    return {graph.attributes(id)[0], graph.attributes(id)[1] != 0};
  }
};

inline std::array<Expr, 2> sorted(Expr keys, const Sorting& sorting) {
  Graph& graph = keys.graph();
  const NodeId call = graph.add(Op::Sort, keys.type(), {}, std::array{keys.id()},
                                Ints{sorting.dim, sorting.is_descending ? 1 : 0});
  return {resultOfRoutine(graph, call, keys.sizes()),
          Expr(graph, graph.add(Op::Result, DType::I64, keys.sizes(), {&call, 1}, Ints{1}))};
}

}  // namespace weft
