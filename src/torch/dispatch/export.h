#pragma once

#include "torch/dispatch/control_flow.h"

namespace weft::aten {

struct Exported {
  /// A StableHLO module, whose `main` takes the weights and then the inputs.
  std::string text;
  /// Copies of all else that the call has read.
  Tensors weights;
  /// For each, the position of the known tensor that it has the storage of, or -1.
  Ints origins;
};

/// Records one call of a function, and runs nothing. Each input is all of its own storage, and
/// row-major. A weight that is one of the `known` tensors has its shape. Throws Uncapturable.
Exported exportCall(const TensorFunction& function, const Tensors& inputs, const Tensors& known);

/// The pending work behind some tensors, or else behind all, as a module whose `main` takes what
/// that work reads. It starts nothing.
std::string exportPending(const Tensors& tensors);

}  // namespace weft::aten
