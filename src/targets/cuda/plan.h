#pragma once

#include "targets/cuda/queue.h"

namespace weft::cuda {

/// One launch for each batch of kernels. Its runs keep their CUDA graphs in `graphs`.
std::unique_ptr<Plan> planFor(const PlanRequest& request, Gpu& gpu, Graphs& graphs);

}  // namespace weft::cuda
