#pragma once

#include "codegen/kernel.h"
#include "passes/group.h"

namespace weft {

struct LoopNest {
  Kernel kernel;
  Arguments arguments;
};

/// Joins a group's stages into one body, orders its loops, and separates what is compiled from
/// what is passed at launch.
LoopNest buildLoopNest(const Graph& graph, const Group& group);

/// The same, for a group over rows and columns, whose loops stay as they are.
LoopNest buildBlockNest(const Group& group);

}  // namespace weft
