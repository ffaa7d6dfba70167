#pragma once

#include "runtime/memory/pool.h"
#include "support/immovable.h"
#include "targets/cpu/tiles/tile.h"

namespace weft::cpu {

struct LeftBlock;

/// Intel's AMX, which takes the place of a tile, on the same panels. Sizes and strides are
/// settings of its registers, so it needs no generated code. One of these holds the calling
/// thread's unit, with a block of the left factor.
class MatrixUnit : Immovable {
 public:
  /// A register has this many rows, each of as many words.
  static constexpr int64_t kSide = 16;

  /// Whether the processor has one for this, and the system allows its use.
  static bool serves(const Dot& dot);

  MatrixUnit(const Dot& dot, const LeftBlock& left);
  ~MatrixUnit();

  /// As a tile of `width` would, but it stores only `columns`. It fetches `fetched_bytes` from
  /// `work.prefetch` on.
  void multiply(const TileWork& work, int64_t columns, int64_t width, int64_t fetched_bytes);

  /// What the registers are set to: up to two of them along the rows and the columns.
  struct Shape {
    int64_t rows = 0;
    int64_t columns = 0;
    int64_t steps = 0;

    bool operator==(const Shape&) const = default;
  };

 private:
  void pack(const LeftBlock& left);
  void configure(const Shape& shape);

  const Dot& dot_;
  int64_t rows_;
  int64_t steps_;
  /// The rows lie evenly spaced, each in one piece: in place, or else in `packed_`.
  const std::byte* left_;
  int64_t left_stride_;
  Memory packed_;
  Shape shape_;
};

}  // namespace weft::cpu
