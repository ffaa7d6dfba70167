#pragma once

#include "runtime/memory/pool.h"

namespace weft {

/// Host memory for the length of a task, on the thread that asks. Each thread keeps a few small
/// blocks of its own, which stay in its cache and take no lock. They are not counted as in use.
Memory allocateScratch(int64_t bytes);

}  // namespace weft
