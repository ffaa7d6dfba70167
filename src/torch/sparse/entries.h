#pragma once

#include <ATen/core/Tensor.h>

// Work on the indices and values of a COO tensor, whose sparse dimensions have `sizes`. Each is an
// operator of the device's own, so that it can wait for its turn if their count is a symbol. An
// index outside `sizes` fails the program.

namespace weft::aten::entries {

using at::Tensor;

void registerOperators();

/// The same indices, with their check.
Tensor checked(const Tensor& indices, at::IntArrayRef sizes);
/// Sorted, with the values of equal indices added up.
std::tuple<Tensor, Tensor> coalesced(const Tensor& indices, const Tensor& values,
                                     at::IntArrayRef sizes);
/// For each of `wanted`, its position among the coalesced `indices`, or else their count.
Tensor find(const Tensor& indices, const Tensor& wanted, at::IntArrayRef sizes);
/// A number below the count for each entry, which is the same for those that differ only in `dim`.
Tensor linesAlong(const Tensor& indices, at::IntArrayRef sizes, int64_t dim);
/// A matrix of float32 or float64 with `rows`, times a dense one.
Tensor times(const Tensor& indices, const Tensor& values, int64_t rows, const Tensor& dense);

}  // namespace weft::aten::entries
