#pragma once

#include "runtime/host.h"

// Puts the device's work on the timeline of PyTorch's profiler, which is local to the thread that
// started it.

namespace weft::aten {

/// Lends the calling thread's profiler, which is running, to the executor.
void startProfiling();
/// Comes before that profiler stops. It finishes the work that was recorded under it.
void stopProfiling();

/// Tells `profilerSpan` that this thread has no profiler of its own.
void borrowProfilerOnThisThread();
/// While the result exists, what such a thread does is profiled. Null if nothing had to change.
std::unique_ptr<Span> borrowProfiler();
std::unique_ptr<Span> profilerSpan(std::string_view kind, std::string_view detail);

}  // namespace weft::aten
