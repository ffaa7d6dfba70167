#pragma once

#include "targets/cpu/code.h"
#include "targets/cpu/tiles/packing.h"

namespace weft::cpu {

/// Elements at fixed distances, in bytes.
struct MatrixView {
  std::byte* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  MatrixView from(int64_t row, int64_t column = 0) const {
    return {data + (row * row_stride) + (column * column_stride), row_stride, column_stride};
  }
  MatrixView transposed() const { return {data, column_stride, row_stride}; }
};

/// Some rows of the left factor, over part of the depth, as `TileWork` describes them.
struct LeftBlock {
  std::vector<const std::byte*> starts;
  int64_t rows = 0;
  int64_t runs = 1;
  int64_t run_steps = 0;
  int64_t step = 0;
  const int32_t* row_starts = nullptr;
  /// If some rows are left out, so that the sums have to be added to: which each of these is.
  const int64_t* places = nullptr;

  /// `start(row, run)` says where a run begins.
  void assign(int64_t row_count, int64_t run_count, int64_t steps, int64_t step_bytes, auto start) {
    rows = row_count;
    runs = run_count;
    run_steps = steps;
    step = step_bytes;
    starts.resize(roundUp(rows, kTileRows) * runs);
    const std::byte** at = starts.data();
    for (int64_t first = 0; first < row_count; first += kTileRows) {
      // With no branches, the rows' part of each start is found once for all runs.
      const int64_t last = row_count - 1;
      for (int64_t run = 0; run < run_count; ++run, at += kTileRows) {
#pragma GCC unroll 6
        for (int64_t i = 0; i < kTileRows; ++i) at[i] = start(std::min(first + i, last), run);
      }
    }
  }
  /// For rows that have been packed in panels of `kTileRows`.
  void assign(const Panels& panels, int64_t row_count, int64_t run_count);

  /// Its place in `starts`.
  int64_t placeOf(int64_t row, int64_t run) const {
    return (((row / kTileRows * runs) + run) * kTileRows) + (row % kTileRows);
  }
  const std::byte* startOf(int64_t row, int64_t run) const { return starts[placeOf(row, run)]; }
};

/// Some panels of the right factor.
struct RightBlock {
  Panels panels;
  /// For codes. Their depth is the groups.
  std::array<Panels, Coding::kMaxAdjustments> parameters{};
  int64_t least_code = 0;

  RightBlock from(int64_t column, int64_t element = 0, int64_t group = 0) const {
    RightBlock moved{panels.from(column, element), parameters, least_code};
    for (Panels& each : moved.parameters) each = each.from(column, group);
    return moved;
  }
};

/// What is fetched into the cache during a product of blocks.
struct Lookahead {
  /// If not null, the panels are far away: each is fetched during the one before, and this during
  /// the last.
  const std::byte* next_panel = nullptr;
  /// Otherwise, whatever will be needed next.
  std::span<const std::byte> other;
};

/// What a tile with an epilogue is told. It runs that in the last block of the depth.
struct Finish {
  /// Bound for the whole result, in which the block starts at this row and column.
  const int64_t* arguments = nullptr;
  int64_t row = 0;
  int64_t column = 0;
  bool is_last = false;
  bool keeps_sums = true;
};

/// Multiplies blocks on one thread, with the tile that suits the host's registers.
class Multiplier {
 public:
  /// It chooses the tile's width, by the `rows` and `columns` of the whole product, and whether the
  /// tile keeps its epilogue, skips rows, or pairs panels.
  Multiplier(KernelCache& cache, Tile tile, int64_t rows, int64_t columns, bool is_batched = true);

  const Tile& tile() const { return tile_; }
  const Dot& dot() const { return dot_; }
  int64_t width() const { return width_; }
  /// Columns are best cut at multiples of this.
  int64_t tileColumns() const { return paired_ ? 2 * width_ : width_; }
  /// Rows are best cut at multiples of this.
  int64_t tileRows() const;
  /// How many columns the tiles store for so many, if they are let.
  int64_t roomFor(int64_t columns) const;
  /// The depth at which a panel stays in the first cache while all rows pass by it.
  int64_t blockDepth() const { return block_depth_; }
  /// What a block of either factor may take of the second cache.
  static int64_t blockBytes();

  /// For the right factor, as bytes if it is codes.
  Panels panelsAt(std::byte* data, int64_t depth) const;
  /// For `LeftBlock::row_starts`, which begin as zeros.
  static void addToRowStarts(const LeftBlock& left, int32_t* row_starts);

  /// `result` is for the `columns` of `right`, and has them contiguous.
  void multiply(const LeftBlock& left, const RightBlock& right, Interval columns,
                const MatrixView& result, bool accumulates, const Lookahead& ahead = {},
                const Finish& finish = {}) const;

 private:
  void multiplyLastPanel(TileFunction function, TileWork work, int64_t columns) const;

  Tile tile_;
  const Dot& dot_;
  /// Whether a matrix unit stands in for the plain tile.
  bool uses_unit_;
  int64_t width_;
  int64_t block_depth_;
  /// It takes floats or integers, and not codes.
  KernelCache::Code plain_;
  /// A narrower one for the last panel, if it has a width.
  KernelCache::Code last_;
  int64_t last_width_ = 0;
  /// A wider one for two whole panels, if there is one.
  KernelCache::Code paired_;
  /// For bytes and for nibbles. Beside a plain tile, they write its panel.
  std::array<KernelCache::Code, 2> decoders_;
};

}  // namespace weft::cpu
