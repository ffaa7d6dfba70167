#pragma once

#include <optional>

#include "ir/expr.h"

namespace weft {

/// How a window slides along one dimension. Its tap `t` at position `p` is the element
/// `start + p * step + t * dilation`, which may lie outside the value.
struct Slide {
  int64_t positions = 1;
  int64_t taps = 1;
  int64_t start = 0;
  int64_t step = 1;
  int64_t dilation = 1;

  /// The last element that any window touches.
  int64_t last() const { return start + ((positions - 1) * step) + ((taps - 1) * dilation); }
  bool staysWithin(int64_t size) const { return start >= 0 && last() < size; }
};
using Slides = std::span<const Slide>;

/// From (batch, channels, positions...) to (batch, positions..., channels).
Expr channelsLast(Expr image);
/// The way back. What is computed from the result keeps its channels last in memory.
Expr channelsFirst(Expr image);
/// A guess at whether an image will have its channels last, from what it was just computed from.
bool seemsChannelsLast(Expr image);

/// Slides along the dimensions from `first` on. Each then counts positions, and the taps'
/// dimensions are appended.
Layout windowsOver(Layout layout, size_t first, Slides slides);

/// Surrounds `x` with as much `fill` as the windows need, and moves their starts to match.
Expr padForWindows(Expr x, size_t first, std::span<Slide> slides, Expr fill);

/// The windows as a value, in which taps outside `x` are `fill`. Nothing is copied: it is a view of
/// a pad, which become index expressions and guards in whatever reads them.
Expr windows(Expr x, size_t first, Slides slides, Expr fill);

/// Combines over the last `count` dimensions, in order, and drops them.
Expr reduceTaps(Op combiner, Expr taps, size_t count);

/// The transpose of a sum over windows: each entry of `grad` is added to the elements, of a value
/// with `sizes`, that lie under its window. Starts are not positive, and a dilation needs a step of
/// 1.
///
/// Elements are grouped by their remainder modulo the step, since each group meets the same taps.
/// The sum is then again one over windows, and needs no scatter.
Expr spreadOverWindows(Expr grad, size_t first, Slides slides, IntSpan sizes);

}  // namespace weft
