#pragma once

#include "ir/window.h"

namespace weft {

/// A convolution and its two gradients, in terms of contractions and windows. A transposed
/// convolution is the same three with their roles exchanged.
///
/// Images are over batch, positions and channels, in F32 or F64. A filter is over output channels,
/// the input channels of one group, and taps; it may stay a 16-bit float.
struct Convolution {
  /// One for each dimension, from the input to the output.
  std::vector<Slide> slides;
  int64_t groups = 1;
  /// The input's and the filter's.
  Ints input_sizes;
  Ints filter_sizes;

  /// Whether each output channel has one input channel, so that there is nothing to tile.
  bool isDepthwise() const {
    return groups > 1 && filter_sizes[1] == 1 && filter_sizes[0] == groups;
  }

  Expr output(Expr input, Expr filter) const;
  /// A dilation needs a step of 1.
  Expr inputGradient(Expr grad, Expr filter) const;
  Expr filterGradient(Expr grad, Expr input) const;
};

}  // namespace weft
