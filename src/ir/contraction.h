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

/// A right factor that is stored as 8-bit *codes*. A weight is its code as an F32, taken through
/// each adjustment in turn.
struct Coding {
  struct Adjustment {
    /// Add, Sub, Mul or Div, of the weight so far and a parameter, such as a scale.
    Op op;
    /// The parameter's, over the batch, the columns and the groups.
    Layout layout;
    /// The result is rounded to this.
    DType rounding = DType::F32;
  };

  /// Each keeps its parameters in registers.
  static constexpr size_t kMaxAdjustments = 3;

  DType codes;
  /// It holds every weight.
  DType weights;
  std::vector<Adjustment> adjustments;
};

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
  /// For ContractCodes, whose depth runs over groups and then along each. Its operands are the left
  /// factor, the codes, and a parameter for each adjustment.
  std::optional<Coding> coding;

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
  /// Whether the products of the batch are so narrow, and lie so close, that several fill one
  /// vector. The groups of a depthwise convolution do.
  bool hasBatchInLanes() const;
  /// Makes such a batch one product, with the columns of all.
  void foldBatchIntoColumns();
};

/// The type in which products of a factor are summed: F32, F64 or I32.
constexpr DType sumTypeOf(DType factor) { return isFloat(factor) ? mathType(factor) : DType::I32; }

/// `left` and `right` are the values that the layouts select from. Either may be narrower than the
/// result, and `left`'s type is one that the target asks for: see `Capabilities::factor_type`.
Expr contract(Expr left, Expr right, const Contraction& contraction);
/// A ContractCodes with no Result yet.
NodeId addContractionOfCodes(Graph& graph, NodeSpan operands, const Contraction& contraction);

}  // namespace weft
