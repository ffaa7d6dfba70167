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
std::vector<Step> fuse(const Graph& graph, NodeSpan outputs,
                       const std::vector<Placement>& placements, std::vector<Stage> stages);

/// The values in memory that a step reads, each once.
std::vector<NodeId> readsOf(const Graph& graph, const Step& step);
bool mayFail(const Graph& graph, const Step& step);

}  // namespace weft
