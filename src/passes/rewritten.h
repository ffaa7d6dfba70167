#pragma once

#include <functional>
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

/// For each node: its uses as an output, or as an operand of a node that is needed.
std::vector<uint32_t> countReaders(const Graph& graph, NodeSpan outputs);

/// Adds to `graph` what stands for the node `id`, or returns kNoNode to have that copied. `copies`
/// stand for the earlier nodes.
using Replacement = std::function<NodeId(NodeId id, NodeSpan copies, Graph& graph)>;
/// What only the replaced nodes read is copied too, and is then dead.
Rewritten replaceNodes(const Rewritten& program, const Replacement& replacement);

}  // namespace weft
