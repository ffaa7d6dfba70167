#pragma once

#include "codegen/loop_nest.h"
#include "passes/pipeline.h"
#include "tests/ir/formulas.h"

namespace weft::testing {

/// The first kernel of `formula` of an input.
template <typename Formula>
Kernel kernelOf(const Ints& sizes, Formula formula) {
  Graph graph;
  const Expr output = formula(input(graph, sizes));
  const Schedule planned = schedule(graph, std::array{output.id()});
  return buildLoopNest(planned.program.graph, planned.steps.at(0).group).kernel;
}

}  // namespace weft::testing
