#pragma once

#include "ir/graph.h"

namespace weft {

/// A graph that computes another's outputs.
struct Rewritten {
  Graph graph;
  std::vector<NodeId> outputs;
  /// For each node, the one that it comes from. Empty if nothing has changed.
  std::vector<NodeId> origins;

  NodeId originOf(NodeId id) const { return origins.empty() ? id : origins[id]; }
};

/// Lets the order in which an Anchor lies in memory spread to whatever is computed from it, and
/// removes the Anchors.
///
/// A convolution wants its channels last, but the program sees them first. Here the permutation
/// after one convolution sinks through normalisation, activations, residuals and pooling until it
/// meets its inverse before the next, and both vanish. Only outputs and the operands of calls are
/// put back in the order that was recorded.
Rewritten chooseLayouts(const Graph& graph, NodeSpan outputs);

}  // namespace weft
