#pragma once

#include "codegen/loop_nest.h"
#include "support/interval.h"
#include "targets/cpu/code.h"

namespace weft::cpu {

/// A kernel over rows and columns, which a routine runs on one block at a time, on one thread.
class BlockKernel {
 public:
  /// The group has exactly those two loops.
  BlockKernel(KernelCache& cache, const Group& group) : BlockKernel(cache, buildBlockNest(group)) {}
  BlockKernel(KernelCache& cache, LoopNest nest);

  /// Where one value's block lies, in place of where the whole value would have it.
  struct Place {
    NodeId node;
    const std::byte* data;
    /// In bytes. It counts only for a value that has both rows and columns.
    int64_t row_stride;
  };

  /// `addresses` is indexed by node, and has those that `places` lacks.
  void run(std::span<std::byte* const> addresses, IntSpan scalars, Interval rows, Interval columns,
           std::span<const Place> places = {}) const;

  /// Some whole rows of the first value, besides `sums`, that it goes through row by row. It may
  /// have none.
  std::span<const std::byte> rowsInMemory(std::span<std::byte* const> addresses, NodeId sums,
                                          Interval rows) const;

 private:
  /// How an access's base moves with the block.
  struct Cursor {
    Access access;
    int64_t element_bytes;
    NodeId node;
  };

  KernelCache::Code code_;
  Arguments arguments_;
  std::vector<Cursor> cursors_;
  int64_t lanes_;
  int64_t spilled_rows_;
  bool lanes_are_outer_;
};

}  // namespace weft::cpu
