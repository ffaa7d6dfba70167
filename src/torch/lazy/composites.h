#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace weft::aten {

/// False where PyTorch composes it of other operators on every device, above autograd.
bool canBeIntercepted(const c10::OperatorHandle& op);

/// Steps in above autograd, where PyTorch's own code would ask for a symbol's number or refuse it.
void registerLazyComposites();

}  // namespace weft::aten
