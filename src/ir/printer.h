#pragma once

#include <string>

#include "ir/graph.h"

namespace weft {

/// One line, such as `%3 = Add f32[4, 8] %1 %2`.
std::string toString(const Graph& graph, NodeId id);
std::string toString(const Graph& graph);
std::string toString(IntSpan values);
/// Formats the number that a Constant of `type` holds.
std::string numberToString(DType type, int64_t bits);

}  // namespace weft
