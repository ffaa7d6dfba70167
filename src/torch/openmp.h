#pragma once

#include <optional>

#include "runtime/thread_settings.h"

namespace weft::aten {

/// Sizes the calling thread's team, and no other's.
void useThreads(int count);

/// If OpenMP binds its threads, as under OMP_PROC_BIND: all the processors that it binds them to.
std::optional<Affinity> placesOfBoundThreads();

}  // namespace weft::aten
