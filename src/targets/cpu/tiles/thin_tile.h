#pragma once

#include <cstddef>
#include <string>

#include "ir/dtype.h"
#include "targets/cpu/processor.h"

namespace weft::cpu {

/// The microkernel of attention with few queries. It reads keys or values where they lie, with
/// their features in the lanes, and so needs no packing. Their number is not part of it.
struct ThinTile {
  enum class Pass : uint8_t {
    Score,  ///< scores[row][key] = vectors[row] . keys[key]
    Weigh,  ///< vectors[row] += scores[row][key] * keys[key], for each key in order
  };

  /// Scores are written this many keys at a time, at most.
  static constexpr int64_t kKeysInStep = 4;

  Pass pass = Pass::Score;
  /// Of the keys. All else has its `mathType`.
  DType type = DType::F32;
  int64_t features = 1;
  int64_t rows = 1;

  /// Half of the registers hold sums.
  static int64_t mostRows(const Processor& processor = Processor::host()) {
    return processor.vectorRegisters() / 2 / kKeysInStep;
  }
};

/// It says all that the code depends on.
inline std::string toString(const ThinTile& tile) {
  return std::to_string(tile.rows) +
         (tile.pass == ThinTile::Pass::Score ? " rows scoring " : " rows weighing ") +
         std::to_string(tile.features) + " features of " + std::string(nameOf(tile.type));
}

/// One call of a ThinTile. Generated code reads it by field offset. Strides are in bytes.
struct ThinWork {
  /// The keys or the values, whose features are contiguous. There is at least one.
  const std::byte* keys = nullptr;
  int64_t key_stride = 0;
  int64_t count = 0;
  /// The queries or the sums. Each row is filled up to whole vectors, a query's with zeros.
  std::byte* vectors = nullptr;
  int64_t vector_stride = 0;
  /// Each row has room for a whole last step.
  std::byte* scores = nullptr;
  int64_t score_stride = 0;
};

using ThinFunction = void (*)(const ThinWork* work);

}  // namespace weft::cpu
