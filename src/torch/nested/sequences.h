#pragma once

#include "torch/dispatch/lowering.h"

namespace weft::aten {

/// Sequences of rows, which differ only in their lengths. It converts between three forms of them:
/// nested, padded, and all rows end to end. Each is one gather, however many sequences there are.
class Sequences {
 public:
  /// Declines if there is no row at all.
  explicit Sequences(Ints lengths);
  /// Also declines a nested tensor that is not contiguous, or is ragged in a later dimension.
  explicit Sequences(const Tensor& nested);

  int64_t longest() const { return std::ranges::max(lengths_); }

  Tensor rowsOfNested(const Tensor& nested) const;
  Tensor rowsOfPadded(const Tensor& padded) const;

  /// `rows` must be contiguous, and all of its storage.
  Tensor nested(const Tensor& rows) const;
  /// Each sequence is filled up with its own last row, so that none sees another's NaN.
  Tensor padded(const Tensor& rows, int64_t length) const;
  /// True at the places of the padded form that are past their sequence's end.
  Tensor padding(int64_t length) const;

 private:
  Ints lengths_;
  int64_t total_;
};

}  // namespace weft::aten
