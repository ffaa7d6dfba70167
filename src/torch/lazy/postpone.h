#pragma once

#include "torch/lazy/symbolic_call.h"

// Consecutive operators on lazy tensors are gathered in one CallSequence, which enters the trace
// when anything else does.

namespace weft::aten {

/// Returns new tensors, lazy or not, that say what a call returns; an undefined one is ignored.
/// Each new Count stands alone among their sizes, and takes its value from there.
using ShapeRule = c10::function_ref<Results(const SymbolicCall&)>;

/// Records a call and returns its results. A write with a `guard` takes place only if that holds.
Results postpone(const c10::OperatorHandle& op, Arguments arguments, ShapeRule shape_rule,
                 std::optional<Condition> guard = {});

/// Assumes a condition, and fails the program at its next wait if that was wrong. Declines one that
/// is known to be false.
void checkLater(const Condition& condition, ErrorKind kind, std::string message);
/// The same for the program's own check, whose failure leaves the operators before it alone.
void assertLater(const Condition& condition);

}  // namespace weft::aten
