#pragma once

#include <c10/util/FunctionRef.h>

#include "torch/dispatch/operator_table.h"

// Libraries take any device that is not the CPU for CUDA, so weft accepts the types that either
// accepts. Where the CPU's kernel lacks one, it computes in a wider type, and rounds once.

namespace weft::aten {

/// Runs `kernel`, the CPU's for `op`, on the stack: in a wider type if it has to.
void callInImplementedType(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                           c10::function_ref<void()> kernel);

/// For the operators that refuse such a type before they come to a kernel.
void addWiderTypes(OperatorTable& table);

}  // namespace weft::aten
