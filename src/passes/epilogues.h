#pragma once

#include "passes/fusion.h"

namespace weft {

/// Joins a contraction with the kernel that first reads its result, if that kernel works element by
/// element: a bias, a normalisation by known statistics, an activation, a residual, a cast. It then
/// runs on each block of the result while that is in the cache, and has two loops: over the
/// result's rows, and along them.
///
///   %0 = Input f32[8, 4] slot 0
///   %1 = Contract f32[] %0 %0 left [1, 8, 4] strides [0, 4, 1] offset 0
///        right [1, 8, 4] strides [0, 4, 1] offset 0 depth_rank 1
///   %2 = Result f32[8, 8] %1 preallocated
///   %3 = Tanh f32[8, 8] %2
/// has two steps, which become
///   call %1, for i0 < 8, i1 < 8: %3 in block 0 (stored)
void attachEpilogues(const Graph& graph, std::vector<Step>& steps);

}  // namespace weft
