#pragma once

#include "targets/cuda/source/abi.h"
#include "targets/cuda/source/program.h"

// Lays a kernel's loops over blocks and threads. The layout depends on sizes alone, so a reduction
// gives the same bits on every GPU; and it is all passed at launch, so no size compiles anything.

namespace weft::cuda {

struct Geometry {
  /// Without its addresses.
  Share share;
  int64_t blocks = 1;
  int64_t threads = 1;
  int64_t shared_bytes = 0;
  // The scratch memory that `share` has to point to.
  int64_t partial_bytes = 0;
  int64_t row_bytes = 0;
};

/// How often each loop runs, with that of the lanes counted in vectors.
std::vector<Divisor> divisorsOf(const Program& program, IntSpan extents);

/// With `is_deterministic`, writes that may collide are made in order, by one thread for each item.
Geometry layOut(const Program& program, std::span<const Divisor> loops, bool is_deterministic);

/// The launch that combines what a split one has left in `partials`.
Geometry layOutCombination(const Program& program, const Geometry& split);

}  // namespace weft::cuda
