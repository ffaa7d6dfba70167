#pragma once

#include "torch/ops/cells.h"

namespace weft::aten {

/// One direction of one recurrent layer. Only the state's product is inside its loop: the input's,
/// and those of the weights' gradients, are each one product for all steps.
struct Recurrence {
  struct Outputs {
    /// Of shape [steps, batch, features].
    at::Tensor sequence;
    Tensors states;
  };

  const Cell* cell;
  bool is_reversed = false;
  /// If defined, of shape [steps, batch, 1]. A row keeps its states through a step where it is
  /// false.
  at::Tensor mask;

  /// `weights` are in PyTorch's order: the input's, the state's, any two biases, any projection.
  /// All tensors are plain values that fit each other. The results have gradients of any order.
  Outputs operator()(const at::Tensor& input, at::TensorList states, at::TensorList weights) const;
};

}  // namespace weft::aten
