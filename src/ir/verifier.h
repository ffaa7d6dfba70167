#pragma once

#include "ir/graph.h"

namespace weft {

/// Throws InternalError, naming the node, unless the graph is well formed. In a graph that passes,
/// no index primitive reaches outside its operand, so no kernel leaves its buffers.
/// `level` is `trait::kRecorded` or `trait::kLaidOut`.
void verify(const Graph& graph, uint32_t level = trait::kRecorded);
/// What is wrong with a node whose predecessors are well formed, or null.
const char* findProblem(const Graph& graph, NodeId id, uint32_t level);
/// The same for the Results that follow a well-formed node, in a graph that is complete.
const char* findProblemInResults(const Graph& graph, NodeId id);

}  // namespace weft
