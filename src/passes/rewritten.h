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

}  // namespace weft
