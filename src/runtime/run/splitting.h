#pragma once

#include <optional>

#include "runtime/record/trace.h"

namespace weft {

/// Takes the first half of a trace's operators out of it, as if it had been flushed there. Returns
/// nothing if there is only one.
///
/// Between the halves, every storage has the value that the program gave it, and old values are
/// freed. So halving again and again finds the very operator that cannot be planned or does not fit
/// in memory, and all that precedes it takes effect.
std::optional<Trace> splitOffFirstHalf(Trace& trace);

}  // namespace weft
