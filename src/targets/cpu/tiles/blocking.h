#pragma once

#include "targets/cpu/tiles/right_factor.h"

namespace weft::cpu {

/// A part of a contraction's result.
struct Block {
  int64_t batch;
  Interval rows;
  Interval columns;
};

/// How a contraction is cut into tasks. Only the cut of the depth bears on the order of sums, and
/// it depends on sizes alone.
class Blocking {
 public:
  /// How many blocks one product's result has.
  struct Grid {
    int64_t rows = 1;
    int64_t columns = 1;
  };

  Blocking(const Contraction& shape, const Multiplier& multiplier, const LeftFactor& left,
           const RightFactor& right, int64_t right_value_bytes);

  /// Whether the right factor is packed before the tasks start, even if it is not kept.
  bool sharesRight(const Team& team) const;
  /// Whether there are so few rows that the time goes to reading a right factor that is packed
  /// whole. A block then has all of them.
  bool streams() const { return streams_; }
  /// Whether all of it stays in the cache from one block to the next. Blocks then have all its
  /// columns.
  bool hasSmallRight() const { return has_small_right_; }
  /// How many tasks share the depth of one block.
  int64_t parts() const { return parts_; }
  /// The work, as `inTasks` takes it.
  int64_t products() const { return products_; }

  Grid gridFor(const Team& team, bool is_right_packed) const;
  int64_t blockCount(const Grid& grid) const { return batch_ * grid.rows * grid.columns; }
  Block blockOf(const Grid& grid, int64_t number) const;

 private:
  int64_t batch_;
  int64_t rows_;
  int64_t columns_;
  int64_t tile_rows_;
  int64_t panel_width_;
  int64_t sum_bytes_;
  int64_t products_;
  bool is_left_scattered_;
  bool streams_;
  int64_t panel_bytes_;
  bool has_small_right_;
  bool can_share_right_;
  bool shares_right_;
  /// The largest block, in elements.
  Grid widest_;
  int64_t parts_ = 1;
};

}  // namespace weft::cpu
