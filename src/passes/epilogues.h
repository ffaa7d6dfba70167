#pragma once

#include "passes/fusion.h"

namespace weft {

/// Joins a contraction with the kernel that first reads its result, if that kernel works element by
/// element: a bias, a normalisation by known statistics, an activation, a residual, a cast. It then
/// runs on each block of the result while that is in the cache, and has two loops: over the
/// result's rows, and along them.
void attachEpilogues(const Graph& graph, std::vector<Step>& steps);

}  // namespace weft
