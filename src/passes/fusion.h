#pragma once

#include "passes/group.h"
#include "passes/placement.h"

namespace weft {

/// A kernel, a call, or a contraction with a kernel as its epilogue.
struct Step {
  Group group;
  NodeId call = kNoNode;

  bool isCall() const { return call != kNoNode; }
  bool hasKernel() const { return !group.members.empty(); }
  bool isEmpty() const { return !isCall() && !hasKernel(); }
};

/// Orders the stages and calls, merging each stage with the ones that it reads from and
/// with neighbours that read the same memory. It goes once through the program, so the time is
/// linear and the order stays close to the program's, whose memory use people have tuned.
///
///   %0 = Input f32[4, 8] slot 0
///   %1 = Reduce f32[4, 1] %0 by Max over [1]
///   %2 = View f32[4, 8] %1 strides [1, 0] offset 0
///   %3 = Sub f32[4, 8] %0 %2
/// has two stages, and becomes one kernel that goes over each row twice:
///   for i0 < 4, inner i1 < 8: %1 in block 1, %3 in block 3 (stored)
std::vector<Step> fuse(const Graph& graph, NodeSpan outputs,
                       const std::vector<Placement>& placements, std::vector<Stage> stages);

/// The values in memory that a step reads, each once.
std::vector<NodeId> readsOf(const Graph& graph, const Step& step);
bool mayFail(const Graph& graph, const Step& step);

}  // namespace weft
