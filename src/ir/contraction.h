#pragma once

#include "ir/expr.h"

namespace weft {

/// Zero padding that is not in memory. The left factor counts as zero unless
/// `0 <= start + row * step + tap * dilation < size`, where `row` and `tap` are the coordinates
/// along one of its row dimensions and one of its depth dimensions.
struct Margin {
  int64_t row_dim;
  int64_t depth_dim;
  int64_t start;
  int64_t step;
  int64_t dilation;
  int64_t size;
};

/// The most taps that a contraction's margins may have together.
inline constexpr int64_t kMaxMarginTaps = 64;

/// A batch of matrix products, whose rows, columns and depth may each run over several dimensions.
/// With windows that overlap in memory, that is also a convolution or one of its gradients.
struct Contraction {
  /// Over the batch, the rows and the depth.
  Layout left;
  /// Over the batch, the columns and the depth.
  Layout right;
  int64_t depth_rank = 1;
  /// The result is row-major over batch, rows and columns; or over rows, batch and columns.
  bool batch_follows_rows = false;
  std::vector<Margin> margins;

  static Contraction of(const Graph& graph, NodeId id);

  int64_t batch() const { return left.sizes[0]; }
  /// The part of a factor that is neither batch nor depth.
  Layout linesOf(const Layout& factor) const;
  Layout depthOf(const Layout& factor) const;
  int64_t rows() const { return product(linesOf(left).sizes); }
  int64_t columns() const { return product(linesOf(right).sizes); }
  int64_t depth() const { return product(depthOf(left).sizes); }
  /// Elements from one row of the result to the next.
  int64_t resultRowStride() const { return columns() * (batch_follows_rows ? batch() : 1); }
};

/// `left` and `right` are the values that the layouts select from. The result has `left`'s type,
/// F32 or F64. `right` has it too, or is a 16-bit float beside F32.
Expr contract(Expr left, Expr right, const Contraction& contraction);

}  // namespace weft
