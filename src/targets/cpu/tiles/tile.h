#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "targets/cpu/tiles/dots.h"
#include "targets/cpu/tiles/tile_epilogue.h"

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

/// A depthwise convolution's tile: one vector of channels, at neighbouring positions along a line
/// of the image. Their windows share most of what they load.
struct Sliding {
  /// Enough sums to hide a multiply-add's latency, and few enough for 16 registers.
  static constexpr int64_t kPositions = 7;
  static constexpr int64_t kMaxTaps = 11;
  static constexpr int64_t kMaxStep = 2;
  static constexpr int64_t kMaxRuns = 64;

  /// Along the line.
  int64_t taps = 1;
  int64_t step = 1;
  /// They divide the channels.
  int64_t lanes = 1;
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
  /// Its vectors come from two panels, half from each. It has at most `kDecodingRows`, and
  /// its codes are bytes with no adjustments.
  bool pairs_panels = false;
  /// It is given only the rows that do not lie in a margin. Such a tile has no epilogue.
  bool skips_rows = false;
  /// With this, it takes a `SlidingWork`.
  std::optional<Sliding> sliding;
  std::shared_ptr<const TileEpilogue> epilogue;

  int64_t vectorsInPanel() const { return vectors / (pairs_panels ? 2 : 1); }
  const Dot& dot(const Processor& processor = Processor::host()) const {
    return dotFor(spread ? mathType(left_type) : left_type, right_type, processor);
  }
};

/// It says all that the code depends on, but for what the epilogue does.
std::string toString(const Tile& tile);

/// One call of a Tile: any number of rows times one panel, or a pair. Generated code reads it by
/// field offset. Steps and strides are in bytes. A *step* along the depth takes a whole group of
/// the tile's Dot.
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
  /// From there to the second of a pair.
  int64_t panel_stride = 0;
  std::byte* result = nullptr;
  int64_t result_stride = 0;
  /// If the tile skips rows: for each one that it has, which row of the result that is.
  const int64_t* places = nullptr;
  /// Where a processor `masksCheaply`, a tile without an epilogue stores only so many.
  int64_t columns = 0;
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
  /// For a tile with an epilogue: its arguments, and where this call's sums are in the whole
  /// result.
  const int64_t* epilogue = nullptr;
  int64_t first_row = 0;
  int64_t first_column = 0;
  /// Such a tile may store its sums, run the epilogue, or do both.
  int64_t stores_sums = 1;
  int64_t finishes = 0;
};

using TileFunction = void (*)(const TileWork* work);

/// One call of a sliding Tile: some positions of one line, and some of their channels.
struct SlidingWork {
  /// For each run: the first channel under the first window's first tap, or null for zeros.
  const std::byte* const* lines = nullptr;
  int64_t runs = 1;
  int64_t element_stride = 0;
  /// The elements outside these are read from `zeros`.
  int64_t first_element = 0;
  int64_t end_element = 0;
  const std::byte* zeros = nullptr;
  int64_t first_position = 0;
  int64_t end_position = 0;
  /// The row of the result that the line starts with.
  int64_t line_row = 0;
  int64_t first_channel = 0;
  int64_t channels = 0;
  /// One for each vector, from the first channel on.
  const std::byte* panels = nullptr;
  /// The whole of it. It is null if only the tile's epilogue needs the sums.
  std::byte* result = nullptr;
  int64_t result_stride = 0;
  const int64_t* epilogue = nullptr;
};

using SlidingFunction = void (*)(const SlidingWork* work);

}  // namespace weft::cpu
