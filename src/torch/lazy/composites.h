#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace weft::aten {

/// Whether PyTorch composes it of other operators on every device, above autograd.
bool isComposite(const c10::OperatorHandle& op);

/// Steps in above autograd, where PyTorch's own code would ask for a symbol's number or refuse it.
void registerLazyComposites();

}  // namespace weft::aten
