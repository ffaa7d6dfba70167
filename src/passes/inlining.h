#pragma once

#include "passes/placement.h"
#include "passes/stage.h"

namespace weft {

/// With fewer rows, a scatter is not worth sorting.
inline constexpr int64_t kManyScatteredRows = 2048;

/// Builds the stages, in program order, by inlining values into them. Views, pads and gathers turn
/// into index expressions here.
///
/// Where a reader's loops cut across a value's dimensions, the loops are split to match. If no
/// split helps, the value gets a stage of its own, and `placements` is changed to say so.
///
///   %0 = Input f32[4, 8] slot 0
///   %1 = View f32[8, 4] %0 strides [1, 8] offset 0
///   %2 = Exp f32[8, 4] %1
/// becomes
///   for i0 < 8, i1 < 4:
///     v0 = Load %0[i0 + 8 * i1]
///     v1 = Exp v0
///     v2 = Store %2[4 * i0 + i1] v1
std::vector<Stage> buildStages(const Graph& graph, std::vector<Placement>& placements);

}  // namespace weft
