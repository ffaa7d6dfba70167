#pragma once

#include "torch/dispatch/operator_table.h"

// What matrix products, convolutions and attention share.

namespace weft::aten {

/// Whether generated code should do `products` multiplications of `type`. The library keeps what
/// is too small to fill a few tiles, and what the target does not generate.
bool suitsTiles(at::ScalarType type, int64_t products, int64_t set_up_factor = 1);

/// For tests, whose samples are small: with thresholds of zero, nothing is too small for tiles.
void zeroSizeThresholds(bool are_zero);

/// A value in the type of its arithmetic, and in the order in which it lies.
Strided widened(Expr value);

}  // namespace weft::aten
