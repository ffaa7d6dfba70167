#pragma once

#include <optional>
#include <span>

#include "ir/dtype.h"

// Codes in four bits, as `Decoding` describes them.

namespace weft::cpu {

/// The least of some I8 or U8 codes, if all are within 15 of it.
std::optional<int64_t> leastOfNibbles(std::span<const std::byte> codes, DType type);

struct NibbleFormat {
  int64_t lanes;
  /// The codes of one step fill this many vectors: 2, 4 or 8.
  int64_t vectors;
  int64_t least;

  /// Both take whole steps.
  void squeeze(std::span<const std::byte> codes, std::byte* nibbles) const;
  void expand(const std::byte* nibbles, std::span<std::byte> codes) const;
};

}  // namespace weft::cpu
