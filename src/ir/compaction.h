#pragma once

#include "ir/expr.h"

// Finds the elements that a mask selects, in blocks that threads can share.

namespace weft {

/// How many are set in each block of the row-major `flags`.
Expr countsOfBlocks(Expr flags);
/// The row-major positions of the flags that are set, in order. If there are not `total` of them,
/// the result is unspecified.
Expr positionsOfFlags(Expr flags, Expr counts_of_blocks, int64_t total);

/// For each of `length` elements, the number of the run that it is in. Runs may be empty.
Expr runOfEach(int64_t length, Expr starts);

}  // namespace weft
