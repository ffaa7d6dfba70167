#pragma once

#include <gtest/gtest.h>

#include "ir/expr.h"

namespace weft::testing {

inline Expr input(Graph& graph, const Ints& sizes) {
  return {graph, graph.add(Op::Input, DType::F32, sizes, {}, Ints{0})};
}

inline Expr softmax(Expr x, size_t dim) {
  const Expr grown = exp(x - reduce(Op::Max, x, dimBit(dim)));
  return grown / sum(grown, dimBit(dim));
}

}  // namespace weft::testing
