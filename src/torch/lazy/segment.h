#pragma once

#include "torch/lazy/symbolic_call.h"

// Consecutive operators on lazy tensors are gathered in one Script, which enters the trace when
// anything else does.

namespace weft::aten {

/// Records a call on `tensors`. `results` are new tensors, lazy or not, that say what it returns;
/// an undefined one is ignored. Each of `counts` stands alone among their sizes, and takes its
/// value from there.
void postpone(SymbolicCall call, std::span<const Tensor> tensors, const Results& results,
              Symbols counts = {});
/// Records a write that takes place only if `guard` turns out to hold.
void postponeIf(const Condition& guard, SymbolicCall call, std::span<const Tensor> tensors);

/// Assumes a condition, and fails the program at its next wait if that was wrong. Declines one that
/// is known to be false.
void checkLater(const Condition& condition, ErrorKind kind, std::string message);
/// The same for the program's own check, whose failure leaves the operators before it alone.
void assertLater(const Condition& condition);

}  // namespace weft::aten
