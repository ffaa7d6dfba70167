#pragma once

#include <array>
#include <optional>

#include "ir/expr.h"

namespace weft {

/// `softmax(query * key^T * scale + mask) * value`, for each batch entry and head. A row that is
/// masked everywhere gives zeros.
///
/// The operands of Attend are the query, the key, the value and, if there is one, the mask. Those
/// of AttendBackward go on with the output's gradient, and with two numbers for each query,
/// row-major: the logarithm of its softmax's sum, and its output times that gradient. The heads
/// have one type, which may be BF16. The mask, those numbers and the results have its `mathType`.
struct Attention {
  /// Over batch, heads, positions and features. Several query heads may share a key and a value.
  Layout query;
  Layout key;
  Layout value;
  /// Over batch, heads, queries and keys, of which the last are contiguous.
  std::optional<Layout> mask;
  /// Like the query's.
  Layout gradient;
  /// Query `i` sees the keys up to `i`.
  bool is_causal = false;
  int64_t scale_slot = 0;

  static Attention of(const Graph& graph, NodeId id);
};

/// Along the last dimension.
struct Softmax {
  /// The probabilities are these times their row's `scale`.
  Expr weights;
  Expr scale;
  Expr log_sum;
};
Softmax softmaxOfScores(Expr scores);

/// Returns the output, over batch, positions, heads and features; and the logarithms of the sums.
std::array<Expr, 2> attend(std::span<const Expr> operands, const Attention& attention);
/// Returns the gradients of query, key and value, each ordered like the output.
std::array<Expr, 3> attendBackward(std::span<const Expr> operands, const Attention& attention);

}  // namespace weft
