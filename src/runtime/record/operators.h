#pragma once

#include "passes/pipeline.h"

// Relates nodes and steps to the program's own operators, after which they are named.

namespace weft {

/// From node `first` until the next entry, the program recorded an operator.
struct Operator {
  NodeId first;
  /// It lives as long as the process.
  const char* name;
};
using Operators = std::span<const Operator>;

/// The position of the operator that recorded a node, or the list's size if none did.
size_t operatorOf(Operators operators, NodeId id);
/// Without its namespace. A node of no operator is a "copy".
std::string_view operatorName(Operators operators, NodeId id);

/// For each step, the recorded nodes whose work it does, in order.
std::vector<std::vector<NodeId>> workOfSteps(const Schedule& schedule);
/// Such as "addmm+gelu".
std::string nameOfWork(Operators operators, NodeSpan work);

}  // namespace weft
