#pragma once

#include "torch/dispatch/operator_table.h"

// What matrix products, convolutions and attention share.

namespace weft::aten {

/// Whether generated code should do `products` multiplications. The library keeps what is too small
/// to fill a few tiles, and what the target does not generate.
bool suitsTiles(int64_t products, int64_t set_up_factor = 1);

/// For tests, whose samples are small: with thresholds of zero, nothing is too small for tiles.
void zeroSizeThresholds(bool are_zero);

/// A value as `type`, in the order in which it lies.
Strided castInPlace(Expr value, DType type);

/// The product of two matrices, or of two batches of them, as a contraction.
Expr tiledProduct(Expr left, Expr right);

/// A prelude for an operator that multiplies `rows` vectors by `weight`. See
/// `Tracer::beforeProduct`.
void noteProduct(int64_t rows, const Tensor& weight);

void addGroupedProducts(OperatorTable& table);

}  // namespace weft::aten
