#pragma once

#include "torch/lazy/symbolic_call.h"
#include "torch/ops/boxed_kernels.h"

// Operators whose arguments have symbols are listed in an OperatorTable of their own. One with a
// composition is done at once, and one with a shape rule is postponed. If either declines, the
// symbols are waited for.

namespace weft::aten {

void addLazyViews(OperatorTable& table);
void addCountingOperators(OperatorTable& table);

/// Whether a call's results have a size that depends on data.
using CountingTest = bool (*)(Arguments);
/// Null if no call of the operator has.
CountingTest countingTestOf(const OperatorHandle& op);

/// Whether each size of the operator's results is a size of an operand, an argument or a constant,
/// whatever the sizes are.
bool copiesSizes(const OperatorHandle& op);
/// The shape rule of all those: it tries the operator on stand-ins, without running it.
Results probedResults(const SymbolicCall& call);

/// False where PyTorch composes it of other operators on every device, above autograd.
bool canBeIntercepted(const OperatorHandle& op);
void registerLazyComposites();

}  // namespace weft::aten
