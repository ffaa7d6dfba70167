#pragma once

#include "runtime/host.h"
#include "runtime/record/trace.h"

// What a failure does to a trace. As in eager, a caller that fails changes nothing further, and the
// others go on. One that uses a value which was never made fails there, with the same error.
//
// A storage that had a value before the failure keeps that. A newer one is lost, unless it can be
// computed without the failed operator, as a cached mask or the next task of a pool can.

namespace weft {

/// Before a trace runs: drops the work that earlier failures rule out.
void dropFailedWork(Trace& trace);
/// Whether that may find any.
bool hasFailedWork(const Trace& trace);

/// Fails the caller that recorded node `failed`, and drops its work from that operator on. The
/// trace's inputs must be as they were. With `drops_all`, none of that work is spared.
void rewind(Trace& trace, NodeId failed, const std::exception_ptr& error, Host& host,
            bool drops_all = false);

/// For a trace that cannot run again: also fails each caller that has an output with no value.
void abandonUnfinished(Trace& trace, NodeId failed, const std::exception_ptr& error, Host& host);

/// Takes the first half of a trace's operators out of it, as if it had been flushed there. Returns
/// nothing if there is only one.
///
/// Between the halves, every storage has the value that the program gave it, and old values are
/// freed. So halving again and again finds the very operator that cannot be planned or does not fit
/// in memory, and all that precedes it takes effect.
std::optional<Trace> splitOffFirstHalf(Trace& trace);

}  // namespace weft
