#pragma once

#include <map>

#include "passes/rewritten.h"

namespace weft {

/// Values that cross from one graph to the next in an order of their own, which spares a
/// convolutional network two permutations wherever it is cut. An order is as `Expr::permute` takes
/// it.
struct Orders {
  /// By slot. Such an input is in memory with its dimensions permuted.
  std::map<size_t, Ints> inputs;
  /// Whether outputs may be left so too.
  bool frees_outputs = false;
};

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
Rewritten chooseLayouts(const Graph& graph, NodeSpan outputs, const Orders& orders = {});

/// From the largest stride to the smallest. A dimension that does not move stays behind the one
/// before it, so that layouts which differ only in those get the same order.
Ints orderOf(const Layout& layout);

}  // namespace weft
