#pragma once

namespace weft::aten {

/// Gives the device each operator that the CPU has for strided nested tensors. Jagged ones are
/// written in Python, over those and dense tensors.
void registerNestedTensors();

}  // namespace weft::aten
