#pragma once

#include <array>
#include <optional>

#include "ir/expr.h"

namespace weft {

/// `softmax(query * key^T * scale + mask) * value`, for each batch entry and head. A row that is
/// masked everywhere gives zeros.
///
/// The operands of Attend are the query, the key and the value; the mask, if there is one; and if
/// it drops, the offset and the seed of its draws. Those of AttendBackward go on with the output's
/// gradient, and with two numbers for each query, row-major: the logarithm of its softmax's sum,
/// and its output times that gradient. The heads have one type, which may be BF16. The mask, those
/// numbers and the results have its `mathType`.
struct Attention {
  /// With more, packing the keys and values pays.
  static constexpr int64_t kMaxThinQueries = 8;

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
  /// Dropout, with one draw for each probability in row-major order. The two scalars after the
  /// scale are the limit that `comesUp` takes, and the factor for what is kept.
  bool drops = false;
  /// Unless it is negative, this scalar has the number of keys, and their layouts only a bound. It
  /// is for a thin Attend with no mask, whose plan then serves a cache as it grows.
  int64_t key_count_slot = -1;

  static Attention of(const Graph& graph, NodeId id);
  Ints attributes() const;

  /// A thin Attend has so few queries that it reads the keys and values in place. They may have any
  /// float type, and the query has its `mathType`. The features of all three are contiguous.
  bool isThin() const { return query.sizes[2] <= kMaxThinQueries && !is_causal && !drops; }
  int64_t keyCount(IntSpan scalars) const {
    return key_count_slot < 0 ? key.sizes[2] : scalars[key_count_slot];
  }
};

/// Returns the output, over batch, positions, heads and features; and the logarithms of the sums.
std::array<Expr, 2> attend(std::span<const Expr> operands, const Attention& attention);
/// Returns the gradients of query, key and value, each ordered like the output.
std::array<Expr, 3> attendBackward(std::span<const Expr> operands, const Attention& attention);

}  // namespace weft
