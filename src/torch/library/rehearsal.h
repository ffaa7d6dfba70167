#pragma once

#include "torch/library/call.h"

namespace weft::aten {

/// A kernel checks more than its shape rule does, and what shapes and types show must be raised at
/// the call. So a new kind of call is first tried on stand-ins that hold zeros. If that fails, the
/// call has to run at once, which gives eager's own error. `op` writes to no argument.
bool mayBeDeferred(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                   c10::ArrayRef<at::Tensor> results, Fallible fallible);

}  // namespace weft::aten
