#pragma once

#include "runtime/run/runner.h"

namespace weft {

/// Before a trace runs: compares what its kernels store with the trace's references. The caller of
/// the first operator that differs fails there, as it would on bad data.
///
/// A reference starts from the values that kernels stored, so errors do not add up from one kernel
/// to the next. Within a kernel they do, and a comparison can turn a last bit into anything. So a
/// difference counts only if it is still there when every operator's result is stored.
void audit(Trace& trace, Runner& runner, Host& host);

}  // namespace weft
