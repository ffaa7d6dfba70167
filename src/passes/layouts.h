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
Rewritten chooseLayouts(const Graph& graph, NodeSpan outputs);

}  // namespace weft
