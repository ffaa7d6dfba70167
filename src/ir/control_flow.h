#pragma once

#include "ir/attributes.h"
#include "ir/graph.h"
#include "support/interval.h"

namespace weft {

/// A graph inside a node. Its Input in slot i stands for the node's operand i.
struct Region {
  Graph graph;
  std::vector<NodeId> outputs;

  static Region readFrom(AttributeReader& in);
  void appendTo(Ints& attributes) const;
};

/// A Loop, a While or a Branch. Its regions are among its attributes, and so are copied, compared
/// and printed with it. A value crosses a region's border as bytes, whatever its shape.
///
///   Op      Operands                        Outputs of a region     Results
///   Loop    carried, sliced, invariant      carried, stacked        carried, stacks
///   While   carried, invariant              carried                 carried
///   Branch  predicate, invariant            any                     those of the chosen region
///
/// A Loop cuts each sliced operand into `trips` equal parts, and trip number t is given part t and
/// fills part t of each stack. If it is reversed, the last trip comes first. A While goes on for as
/// long as its first carried value, a Bool, holds. This gives the running sums of six rows:
///
///   %0 = Input f32[4] slot 0
///   %1 = Input f32[6, 4] slot 1
///   %2 = Loop bool[] %0 %1 scalars 0 + 0 checks 0 + 0 calls 0 + 0
///        trips 6 carried 1 sliced 1 body {
///     %0 = Input f32[4] slot 0
///     %1 = Input f32[4] slot 1
///     %2 = Add f32[4] %0 %1
///     yield %2 %2
///   }
///   %3 = Result f32[4] %2
///   %4 = Result f32[6, 4] %2 preallocated
struct ControlFlow {
  Op op = Op::Loop;
  /// The stretches of the side tables that the slots in its regions index.
  Interval scalars;
  Interval checks;
  Interval calls;
  int64_t trips = 0;
  bool is_reversed = false;
  size_t carried = 0;
  size_t sliced = 0;
  /// A loop's body; or what a Branch does if its predicate holds, and if not.
  std::vector<Region> regions;

  static ControlFlow of(const Graph& graph, NodeId id);

  bool isSliced(size_t operand) const { return operand >= carried && operand - carried < sliced; }
  bool isStacked(size_t result) const { return op == Op::Loop && result >= carried; }
  bool mayFail() const;
};

/// Adds the node, and then its Results.
NodeId addControlFlow(Graph& graph, NodeSpan operands, const ControlFlow& flow);

}  // namespace weft
