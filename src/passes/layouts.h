#pragma once

#include "passes/rewritten.h"

namespace weft {

/// Lets the order in which an Anchor lies in memory spread to whatever is computed from it, and
/// removes the Anchors.
///
/// A convolution wants its channels last, but the program sees them first. Here the permutation
/// after one convolution sinks through normalisation, activations, residuals and pooling until it
/// meets its inverse before the next, and both vanish. Only outputs and the operands of calls are
/// put back in the order that was recorded.
///
///   %0 = Input f32[2, 3] slot 0
///   %1 = Anchor f32[2, 3] %0
///   %2 = View f32[3, 2] %1 strides [1, 3] offset 0
///   %3 = Tanh f32[3, 2] %2
///   %4 = View f32[2, 3] %3 strides [1, 2] offset 0
/// becomes
///   %0 = Input f32[2, 3] slot 0
///   %1 = Tanh f32[2, 3] %0
Rewritten chooseLayouts(const Graph& graph, NodeSpan outputs);

}  // namespace weft
