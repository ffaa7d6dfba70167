#pragma once

#include "torch/dispatch/operator_table.h"

namespace weft::aten {

/// Gives the device each operator that the CPU has for strided nested tensors. Jagged ones are
/// written in Python, over those and dense tensors.
void registerNestedTensors();

/// Operators on nested tensors for which PyTorch's kernel would read the device's memory, or wait.
void addNestedCompositions(OperatorTable& table);
/// Those that take only dense tensors.
void addNestedFactories(OperatorTable& table);

}  // namespace weft::aten
