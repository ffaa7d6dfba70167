#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "targets/cpu/tiles/dots.h"

namespace weft::cpu {

/// With as many row pointers, a tile's loop fits the general registers of any target.
inline constexpr int64_t kTileRows = 6;
/// A tile that also holds scales and zero points has registers for this many.
inline constexpr int64_t kDecodingRows = 3;

/// How a tile gets its weights from codes. See `Coding`.
struct Decoding {
  struct Adjustment {
    Op op;
    DType parameter;
    DType rounding;
  };

  DType codes = DType::I8;
  std::vector<Adjustment> adjustments;
  /// The codes are counted from the least of them, in four bits. For each step, each lane has a
  /// word with one nibble of every vector.
  bool has_nibbles = false;
  /// It multiplies nothing, and writes a panel for a plain tile that has many rows to go through.
  bool writes_panel = false;

  /// Whether the first adjustment subtracts a byte.
  bool hasExactZeroPoint() const;
  /// The adjustment that comes first or next, if it multiplies by a BF16. With nibbles, all up to
  /// there is one multiply-add, which is exact unless a scale is above `kMaxExactScale`.
  std::optional<size_t> exactScale() const;
  static constexpr float kMaxExactScale = 0x1p100;
};

/// A batch of narrow products that lie side by side in the lanes. Each has `columns` of them, and
/// its left factor starts `stride` elements after the one before.
struct Spread {
  int64_t columns = 1;
  int64_t stride = 1;
};

/// The microkernel of a matrix product. It keeps `kTileRows` rows of `vectors` vectors in
/// registers while it goes along the depth. Sizes and strides are not part of it.
struct Tile {
  /// As they lie in memory; for codes, the right one is that of the weights.
  DType left_type = DType::F32;
  DType right_type = DType::F32;
  int32_t vectors = 1;
  std::optional<Decoding> decoding;
  std::optional<Spread> spread;
  /// Each step of a panel has this many more, which it passes over.
  int32_t skipped_vectors = 0;

  const Dot& dot(const Processor& processor = Processor::host()) const {
    return dotFor(spread ? mathType(left_type) : left_type, right_type, processor);
  }
};

/// It says all that the code depends on.
std::string toString(const Tile& tile);

/// One call of a Tile: any number of rows times one panel. Generated code reads it by field offset.
/// Steps and strides are in bytes. A *step* along the depth takes a whole group of the tile's Dot.
struct TileWork {
  /// The depth is cut into runs, so that the left factor is read where it lies, windows included.
  /// For each tile, each run and each of `kTileRows` rows: where that row's run starts.
  const std::byte* const* left = nullptr;
  /// Added to each of those.
  int64_t left_offset = 0;
  int64_t rows = 0;
  int64_t runs = 1;
  int64_t run_steps = 0;
  int64_t left_step = 0;
  /// For each step, one row of the tile's width.
  const std::byte* panel = nullptr;
  std::byte* result = nullptr;
  int64_t result_stride = 0;
  /// Whether to add to the result rather than replace it.
  int64_t accumulates = 0;
  /// Brought into the second cache meanwhile, `prefetch_step` for each step of each tile.
  const std::byte* prefetch = nullptr;
  int64_t prefetch_step = 0;
  /// If the Dot biases the right factor: what each row's sums start from, unless it accumulates.
  const int32_t* row_starts = nullptr;
  /// For codes, whose groups are the runs: each adjustment's parameters, a row for each run.
  std::array<const std::byte*, Coding::kMaxAdjustments> parameters{};
  int64_t least_code = 0;
};

using TileFunction = void (*)(const TileWork* work);

}  // namespace weft::cpu
