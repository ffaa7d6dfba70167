#pragma once

#include "passes/rewritten.h"

namespace weft {

/// Writes the pieces of a large concatenation of rows one by one, if it goes to memory anyway.
///
/// In one kernel, each vector would compute all the pieces and then choose among them.
///
///   Pad(%1, Pad(%0, Empty))
/// becomes
///   Update(Update(Empty, %0), %1)
Rewritten splitStoredJoins(Rewritten program);

}  // namespace weft
