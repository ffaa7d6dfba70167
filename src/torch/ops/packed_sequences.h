#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "support/ints.h"

// A packed sequence has the rows of all its steps one after the other. The host knows how many each
// step has, and no step has more than the one before it.

namespace weft::aten {

/// Nothing, unless they are an ordinary host tensor and describe that many rows.
std::optional<Ints> batchSizesIn(const at::Tensor& batch_sizes, int64_t rows);

/// Consecutive steps, each filled up to the batch of the first.
struct PaddedSteps {
  /// `first_row` is where they begin in the whole sequence.
  PaddedSteps(IntSpan batches, int64_t first_row, c10::Device device);

  /// From all the rows of the sequence to [steps, batch, ...]. The filling repeats real rows.
  at::Tensor padded(const at::Tensor& all_rows) const;
  /// Back to the rows of these steps.
  at::Tensor packed(const at::Tensor& padded) const;

  int64_t steps;
  int64_t batch;
  int64_t first_row;
  // These are undefined if there is no filling.
  /// Of shape [steps, batch, 1]: which places have rows of their own.
  at::Tensor mask;
  at::Tensor row_of_place;
  at::Tensor place_of_row;
};

/// A stretch of many rows ends where the batch has halved. So the filling at most doubles the work,
/// and there are no more stretches than the batch's size has bits.
std::vector<PaddedSteps> cutIntoStretches(IntSpan batches, c10::Device device);

}  // namespace weft::aten
