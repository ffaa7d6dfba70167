#pragma once

#include "ir/layout.h"

namespace weft::stablehlo {

/// One dimension of a shape that a value can be given, and how a layout moves along it.
struct Cell {
  /// A dimension of the layout, and the places that it moves by.
  struct Walk {
    int64_t dim;
    int64_t count;
    int64_t step;
    /// The layout starts at the far end.
    bool is_reversed;
  };

  int64_t extent = 1;
  int64_t start = 0;
  /// From the longest step to the shortest. With several, they are windows, or rows that do not
  /// divide the value.
  std::vector<Walk> walks;
};
using Cells = std::vector<Cell>;

/// How far from its start the last element lies.
int64_t reachOf(std::span<const Cell::Walk> walks);

/// Finds a shape for a value of `sizes`, along each of whose dimensions as few of the layout's move
/// as can be, and which keeps as many of its own as can be. That turns strides into a reshape, a
/// slice and a transposition, which a compiler can fuse, lay out and shard.
///
///   sizes [8, 12]    layout [4, 8, 2] strides [1, 12, 4] offset 4
/// gives
///   extent 8: dim 1    extent 3: dim 2, from 1    extent 4: dim 0
Cells cellsOf(const Layout& layout, IntSpan sizes);
Ints extentsOf(const Cells& cells);

}  // namespace weft::stablehlo
