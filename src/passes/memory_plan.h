#pragma once

#include <memory>
#include <optional>

#include "passes/fusion.h"
#include "passes/written_runs.h"

namespace weft {

/// The buffer that a step writes one value to.
struct Destination {
  NodeId node = kNoNode;
  int64_t bytes = 0;
  /// A value that dies in this step, whose buffer may be written over if nothing else holds it.
  NodeId donor = kNoNode;
  /// For a partial write: the value whose contents a fresh buffer has to start with.
  NodeId base = kNoNode;
  /// Long runs of bytes that the write replaces anyway, and that a copy of `base` can skip.
  std::optional<Layout> overwritten;
  /// If not null, a write over `donor` can be undone by putting these back.
  std::shared_ptr<const WrittenRuns> undone;
};

struct StepMemory {
  std::vector<Destination> destinations;
  /// The values that are not needed after this step.
  std::vector<NodeId> releases;
};

/// Decides for each step where it writes and what it frees. Whether a donor really has one owner is
/// left to the executor, so that a plan does not depend on who else holds its inputs.
///
///   %0 = Input f32[8] slot 0
///   %1 = Exp f32[8] %0
///   %2 = Call bool[] %1 slot 0 "aten::flip"
///   %3 = Result f32[8] %2 preallocated
/// has two steps, of which only the kernel can work in place:
///   writes %1 over %0, frees %0
///   writes %3, frees %1
std::vector<StepMemory> planMemory(const Graph& graph, NodeSpan outputs,
                                   const std::vector<ScheduledStep>& steps);

/// The Result nodes of a call.
std::vector<NodeId> resultsOf(const Graph& graph, NodeId call);

}  // namespace weft
