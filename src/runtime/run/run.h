#pragma once

#include "runtime/record/trace.h"
#include "runtime/run/planner.h"

namespace weft {

/// Runs a trace and fills its outputs' buffers. A failure goes to the caller that recorded it.
///
/// As in eager, the writes before a failing operator take effect and the later ones do not. Inputs
/// stay untouched until the last step that may fail has run; on a failure, the trace is cut back
/// and run again. They also stay untouched if memory may run out, and then the trace runs in
/// halves.
void execute(Trace& trace, Planner& planner, Host& host, Metrics& metrics);

/// The values of any of a trace's nodes, unless it fails. The trace and its inputs stay as they
/// are.
std::optional<std::vector<Memory>> evaluate(const Trace& trace, NodeSpan nodes, Planner& planner,
                                            Host& host);

}  // namespace weft
