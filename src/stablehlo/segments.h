#pragma once

#include "ir/graph.h"

namespace weft::stablehlo {

/// One executable, or one library call.
struct Segment {
  NodeId call = kNoNode;
  std::vector<NodeId> arguments;
  std::vector<NodeId> outputs;
  std::vector<NodeId> checks;
  /// All that it computes, in order.
  std::vector<NodeId> work;
};

/// Cuts a graph at its library calls. Each value is computed as late as it can be, so that most of
/// them meet in the last segment. With `checks_first`, that one has no checks, and so can overwrite
/// inputs. What checks need is seldom more than a few indices.
///
///   %0 = Input f32[8] slot 0
///   %1 = Exp f32[8] %0
///   %2 = Neg f32[8] %0
///   %3 = Call bool[] %2 slot 0 "aten::i0"
///   %4 = Result f32[8] %3
///   %5 = Add f32[8] %1 %4
/// has three:
///   %2 from %0,  the call,  %5 from %0 and %4
std::vector<Segment> segmentsOf(const Graph& graph, NodeSpan outputs, bool checks_first);

}  // namespace weft::stablehlo
