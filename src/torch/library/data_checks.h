#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace weft::aten {

/// Before a library call: raises the errors that the data which the host has will cause. If the
/// library asserts on bad data, it also records checks of the rest. Returns whether there may be
/// any.
bool checkDataFor(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

}  // namespace weft::aten
