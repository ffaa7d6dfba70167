#pragma once

#include "passes/placement.h"
#include "passes/stage.h"

namespace weft {

/// Builds the stages, in program order, by inlining values into them. Views, pads and gathers turn
/// into index expressions here.
///
/// Where a reader's loops cut across a value's dimensions, the loops are split to match. If no
/// split helps, the value gets a stage of its own, and `placements` is changed to say so.
std::vector<Stage> buildStages(const Graph& graph, std::vector<Placement>& placements);

}  // namespace weft
