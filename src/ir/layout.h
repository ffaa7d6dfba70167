#pragma once

#include <optional>

#include "support/ints.h"

namespace weft {

inline Ints toInts(IntSpan values) { return {values.begin(), values.end()}; }
bool isRowMajor(IntSpan sizes, IntSpan strides);

/// A strided selection of a value's elements, which are numbered in row-major order.
/// A stride may be zero (a broadcast) or negative (a flip).
struct Layout {
  Ints sizes;
  Ints strides;
  int64_t offset = 0;

  static Layout rowMajor(Ints sizes);

  size_t rank() const { return sizes.size(); }
  bool broadcasts() const;
  /// Whether consecutive elements are selected, in order.
  bool isContiguous() const { return isRowMajor(sizes, strides); }
  /// The same elements in the same order, with as few dimensions as possible.
  Layout coalesced() const;
  /// Adds a dimension before the one that is now `dim`.
  void insert(size_t dim, int64_t size, int64_t stride);
  Layout permuted(IntSpan order) const;
  /// Those from `first` up to `end`, with no offset.
  Layout dimensions(size_t first, size_t end) const;
  /// The dimensions from the largest stride to the smallest.
  Ints memoryOrder() const;
  /// For a dense one: the sizes of the row-major value that it permutes.
  Ints sizesInMemory() const;
  /// Broadcasts to `target`, aligning the last dimensions.
  Layout expanded(IntSpan target) const;

  friend bool operator==(const Layout&, const Layout&) = default;
};

/// Where `outer` selects from what `inner` has selected: one layout that does both, if there is
/// one.
std::optional<Layout> compose(const Layout& outer, const Layout& inner);

Ints identityOrder(size_t rank);
/// `list[order[0]]`, `list[order[1]]`, ...
Ints inOrder(IntSpan list, IntSpan order);
/// The permutation that undoes `order`.
Ints inverseOf(IntSpan order);
Ints rowMajorStrides(IntSpan sizes);

}  // namespace weft
