#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

namespace weft::aten {

/// Whether an element of a list of indices is a tensor of bool.
bool isMask(const c10::IValue& index);
/// Whether these arguments of `_index_put_impl_` need the count of a mask. Filling does not.
bool putsThroughMask(c10::ArrayRef<c10::IValue> arguments);

/// The runs of equal keys, once they are sorted. Finding them needs no count.
struct Runs {
  /// `keys` has one dimension, and is not empty.
  explicit Runs(const at::Tensor& keys);

  /// For each of the keys, in their own order: the number of its run.
  at::Tensor numbers() const;

  at::Tensor sorted;
  /// Where each sorted key came from.
  at::Tensor order;
  at::Tensor is_first;
};

}  // namespace weft::aten
