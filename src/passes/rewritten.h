#pragma once

#include <map>

#include "ir/graph.h"

namespace weft {

/// A graph that computes another's outputs.
struct Rewritten {
  Graph graph;
  std::vector<NodeId> outputs;
  /// For each node, the one that it comes from. Empty if nothing has changed.
  std::vector<NodeId> origins;
  /// By position, for the outputs whose dimensions are permuted. See `Orders`.
  std::map<size_t, Ints> output_orders;

  NodeId originOf(NodeId id) const { return origins.empty() ? id : origins[id]; }
};

}  // namespace weft
