#pragma once

#include <optional>

#include "ir/range.h"
#include "support/ints.h"

namespace weft {

/// An index expression: `offset + sum of strides[v] * variable v`. Missing strides are zero.
struct Affine {
  int64_t offset = 0;
  Ints strides;

  int64_t stride(size_t variable) const {
    return variable < strides.size() ? strides[variable] : 0;
  }
  void addScaled(const Affine& term, int64_t scale);
  Range bounds(std::span<const Range> variables) const;

  friend bool operator==(const Affine&, const Affine&) = default;
};

/// Turns a row-major position in `sizes` into one expression for each dimension, if there are such
/// expressions: none may carry into its neighbour. This is why kernels need no division.
std::optional<std::vector<Affine>> toCoordinates(const Affine& position,
                                                 std::span<const Range> variables, IntSpan sizes);

/// Replacing `variable` by `outer * factor + inner`.
struct Split {
  size_t variable;
  int64_t factor;
};

/// A split that stops one variable from running across two dimensions of `sizes`.
std::optional<Split> findSplit(const Affine& position, IntSpan extents, IntSpan sizes);

}  // namespace weft
