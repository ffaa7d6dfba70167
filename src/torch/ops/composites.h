#pragma once

#include "torch/dispatch/operator_table.h"

namespace weft::aten {

/// For an operator that PyTorch composes of others above autograd. `function` does so in its place.
template <typename Function>
void replaceComposite(OperatorTable& table, const char* name, Function function) {
  table.library().impl(name, function);
  makeLibrary("aten", c10::DispatchKey::AutogradPrivateUse1).impl(name, function);
}

}  // namespace weft::aten
