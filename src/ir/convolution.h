#pragma once

#include "ir/window.h"

namespace weft {

/// A convolution and its two gradients, in terms of contractions and windows. A transposed
/// convolution is the same three with their roles exchanged.
///
/// Images are over batch, positions and channels. A filter is over output channels, the input
/// channels of one group, and taps. All have one float type, and the results have its `mathType`.
///
/// For another compiler, each of the three is one Convolve, with the same two operands.
struct Convolution {
  enum class Role : uint8_t { Output, InputGradient, FilterGradient };

  /// One for each dimension, from the input to the output.
  std::vector<Slide> slides;
  int64_t groups = 1;
  /// The input's and the filter's.
  Ints input_sizes;
  Ints filter_sizes;
  /// In which the target wants a left factor of that type.
  DType factor_type = DType::F32;
  /// Whether to record a Convolve. That takes any step with any dilation.
  bool is_whole = false;

  static Convolution of(const Graph& graph, NodeId id);
  static Role roleOf(const Graph& graph, NodeId id) {
    return static_cast<Role>(graph.attributes(id)[0]);
  }
  Ints outputSizes() const;

  Expr output(Expr input, Expr filter) const;
  /// A dilation needs a step of 1.
  Expr inputGradient(Expr grad, Expr filter) const;
  Expr filterGradient(Expr grad, Expr input) const;
};

}  // namespace weft
