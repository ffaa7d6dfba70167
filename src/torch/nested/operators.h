#pragma once

#include "torch/dispatch/operator_table.h"

namespace weft::aten {

/// Those that take a nested tensor, where PyTorch's kernel would read the device's memory, or wait.
void addNestedCompositions(OperatorTable& table);
/// Those that take only dense tensors.
void addNestedFactories(OperatorTable& table);

}  // namespace weft::aten
