#pragma once

#include <cstddef>
#include <string>

#include "ir/dtype.h"

namespace weft::cpu {

/// With as many row pointers, a tile's loop fits the general registers of any target.
inline constexpr int64_t kTileRows = 6;

/// The microkernel of a matrix product. It keeps `kTileRows` rows of `vectors` vectors in
/// registers while it goes along the depth. Sizes and strides are not part of it.
struct Tile {
  DType type = DType::F32;
  /// A 16-bit float is widened as it is loaded.
  DType right_type = DType::F32;
  int32_t vectors = 1;
};

inline std::string toString(const Tile& tile) {
  return std::string(nameOf(tile.type)) + " times " + std::string(nameOf(tile.right_type)) + ", " +
         std::to_string(kTileRows) + " rows of " + std::to_string(tile.vectors) + " vectors";
}

/// One call of a Tile: any number of rows times one panel. Generated code reads it by field offset.
/// Steps and strides are in bytes.
struct TileWork {
  /// The depth is cut into runs, so that the left factor is read where it lies, windows included.
  /// For each tile, each run and each of `kTileRows` rows: where that row's run starts.
  const std::byte* const* left = nullptr;
  int64_t rows = 0;
  int64_t runs = 1;
  int64_t run_length = 0;
  int64_t left_step = 0;
  /// For each step along the depth, one row of the tile's width.
  const std::byte* panel = nullptr;
  std::byte* result = nullptr;
  int64_t result_stride = 0;
  /// Whether to add to the result rather than replace it.
  int64_t accumulates = 0;
  /// Brought into the second cache meanwhile, `prefetch_step` for each step of each tile.
  const std::byte* prefetch = nullptr;
  int64_t prefetch_step = 0;
};

using TileFunction = void (*)(const TileWork* work);

}  // namespace weft::cpu
