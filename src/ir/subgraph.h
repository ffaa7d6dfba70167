#pragma once

#include "ir/graph.h"

namespace weft {

/// Extends a set of nodes by all that they are computed from. A call stays with all its results.
void addAncestors(const Graph& graph, std::vector<bool>& members);

struct Subgraph {
  Graph graph;
  /// For each old node, and for the end: how many members precede it, which is a member's number.
  std::vector<NodeId> numbers;
};

/// `members` includes its ancestors. Slots stay as they are.
Subgraph subgraphOf(const Graph& graph, const std::vector<bool>& members);

}  // namespace weft
