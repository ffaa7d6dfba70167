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
  int64_t run_length = 0;
  int64_t step = 0;

  /// `start(row, run)` says where a run begins.
  template <typename Start>
  void assign(int64_t row_count, int64_t run_count, int64_t length, int64_t step_bytes,
              Start start) {
    rows = row_count;
    runs = run_count;
    run_length = length;
    step = step_bytes;
    starts.resize(roundUp(rows, kTileRows) * runs);
    const std::byte** at = starts.data();
    for (int64_t first = 0; first < row_count; first += kTileRows) {
      const int64_t height = std::min(kTileRows, row_count - first);
      for (int64_t run = 0; run < run_count; ++run, at += kTileRows) {
        for (int64_t i = 0; i < height; ++i) at[i] = start(first + i, run);
      }
    }
  }
};

/// Multiplies blocks on one thread, with the tile that suits the host's registers.
class Multiplier {
 public:
  /// Fewer `columns` than the widest tile has get a narrower one.
  Multiplier(KernelCache& cache, DType type, DType right_type, int64_t columns);

  int64_t width() const { return width_; }
  /// The depth at which a panel stays in the first cache while all rows pass by it.
  int64_t blockDepth() const { return block_depth_; }
  /// What a block of either factor may take of the second cache.
  static int64_t blockBytes();
  Panels panelsAt(std::byte* data, int64_t depth) const {
    return {data, width_, depth, right_bytes_};
  }

  /// The result's columns are contiguous. Unless `upcoming` is null, the panels are far away: each
  /// is fetched during the one before, and `upcoming` during the last.
  void multiply(const LeftBlock& left, const Panels& right, int64_t columns,
                const MatrixView& result, bool accumulates, const std::byte* upcoming) const;

  /// For a plain matrix of any depth. `scratch` saves allocations.
  void multiply(const MatrixView& left, int64_t rows, int64_t depth, const Panels& right,
                int64_t columns, const MatrixView& result, bool accumulates,
                LeftBlock& scratch) const;

 private:
  void multiplyLastPanel(TileWork work, int64_t columns) const;

  KernelCache::Code code_;
  int64_t element_bytes_;
  int64_t right_bytes_;
  int64_t width_;
  int64_t block_depth_;
};

}  // namespace weft::cpu
