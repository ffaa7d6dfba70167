#pragma once

#include "torch/dispatch/control_flow.h"

namespace weft::aten {

/// What one step of a recurrent layer does after its two products, and the gradient of that.
struct Cell {
  struct Step {
    Tensors states;
    /// What the gradient needs, besides the previous states.
    Tensors activations;
  };
  struct Gradients {
    /// These two have a tensor for each gate. They are the same if the cell only adds the products.
    Tensors input_gates;
    Tensors hidden_gates;
    /// Undefined for a state that only the product reads.
    Tensors states;
  };

  /// That of PyTorch's operator for a whole layer.
  const char* name;
  const char* backward_name;
  int64_t gate_count;
  size_t state_count;
  /// Whether it only adds the two products, so that one can have both biases.
  bool adds_gates;
  Step (*step)(const at::Tensor& input_gates, const at::Tensor& hidden_gates,
               at::TensorList states);
  /// `grads` are those of the next states.
  Gradients (*gradients)(at::TensorList grads, at::TensorList states, at::TensorList activations);
};

/// Its states are the hidden one and the cell's, and its activations the four gates.
extern const Cell kLstmCell;
/// Its activations are the three gates, and the state's part of the candidate.
extern const Cell kGruCell;
extern const Cell kTanhCell;
extern const Cell kReluCell;

}  // namespace weft::aten
