#pragma once

#include "runtime/trace.h"

// What a failure does to a trace. As in eager, a caller that fails does nothing further, and the
// others go on. One that uses a value which was never made fails there, with the same error. An
// output whose last write is dropped keeps its earlier value or gets zeros, and notes the omission.

namespace weft {

/// Before a trace runs: drops the work that earlier failures rule out.
void dropDoomedWork(Trace& trace);

/// Fails the caller that recorded node `failed`, and drops its work from there on. The trace's
/// inputs must be as they were.
void rewind(Trace& trace, NodeId failed, const std::exception_ptr& error);

/// For a trace that cannot run again: also fails each caller that has an output with no value.
void abandonUnfinished(Trace& trace, NodeId failed, const std::exception_ptr& error);

}  // namespace weft
