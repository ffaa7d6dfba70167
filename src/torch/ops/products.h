#pragma once

#include "torch/dispatch/operator_table.h"

// What matrix products, convolutions and attention share.

namespace weft::aten {

/// A tensor's elements, taken for a matrix or a batch of them.
struct Factor {
  const Tensor& tensor;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
  bool is_batch = false;
  int64_t batch = 1;
  int64_t batch_stride = 0;

  static Factor of(const Tensor& matrices);
};

bool isGeneratedProduct(const Factor& left, const Factor& right);
/// Such a product of floats, in the type of the arithmetic. Its sizes may have further ones.
Expr productOf(const Factor& left, const Factor& right);

/// Whether generated code should do `products` multiplications. The library keeps what is too small
/// to fill a few tiles, and what the target does not generate. No BF16 is too small: with AMX, the
/// library gets some small convolutions wrong, and lets a NaN into a product's other rows.
bool suitsTiles(at::ScalarType type, int64_t products, int64_t set_up_factor = 1);

/// For tests, whose samples are small: with thresholds of zero, nothing is too small for tiles.
void zeroSizeThresholds(bool are_zero);

/// A value as `type`, in the order in which it lies.
Strided castInPlace(Expr value, DType type);

/// The product of two matrices, or of two batches of them, as a contraction.
Expr tiledProduct(Expr left, Expr right);

/// A prelude or postlude for an operator that reads `bytes` of a strided `weight`. See
/// `Tracer::beforeProduct`.
void noteWork(const Tensor& weight, int64_t bytes, int64_t products);
/// The same, for one that multiplies `rows` vectors by all of it.
void noteProduct(int64_t rows, const Tensor& weight);

void addGroupedProducts(OperatorTable& table);

}  // namespace weft::aten
