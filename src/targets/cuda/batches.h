#pragma once

#include "passes/pipeline.h"
#include "targets/cuda/source/program.h"

namespace weft::cuda {

/// Steps that one launch does; or else one call, which has no program.
struct Batch {
  std::vector<size_t> steps;
  std::optional<Program> program;
  std::vector<Arguments> nests;
};

/// Puts neighbouring steps together if they have the same kernel, cannot fail, and touch nothing
/// that another of them writes. That is what a `_foreach_` operator, or a run of them, becomes.
std::vector<Batch> batchesOf(const Schedule& schedule);

}  // namespace weft::cuda
