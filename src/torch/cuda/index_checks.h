#pragma once

#include "torch/operator_table.h"

namespace weft::aten {

/// Some of PyTorch's CUDA kernels assert that their indices are in range, which kills the context.
/// A generated kernel checks these first.
void addIndexChecks(OperatorTable& table);

}  // namespace weft::aten
