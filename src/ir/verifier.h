#pragma once

#include "ir/graph.h"

namespace weft {

/// Throws InternalError, naming the node, unless the graph is well formed. In a graph that passes,
/// no index primitive reaches outside its operand, so no kernel leaves its buffers.
void verify(const Graph& graph);

}  // namespace weft
