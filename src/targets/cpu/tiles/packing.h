#pragma once

#include <cstddef>

#include "ir/layout.h"
#include "support/interval.h"

namespace weft::cpu {

/// A factor of a product as a microkernel likes it. Its lines (the right factor's columns, or the
/// left one's rows) are gathered in panels of `width`. Along the depth, a panel has a *word* of
/// `group` elements from each of its lines in turn, and then the next words. What it lacks is
/// zeros.
struct Panels {
  std::byte* data = nullptr;
  int64_t width = 1;
  /// A multiple of `group`.
  int64_t depth = 0;
  int64_t element_bits = 0;
  int64_t group = 1;

  int64_t bytesAlong(int64_t elements) const { return elements * width * element_bits / 8; }
  int64_t panelBytes() const { return bytesAlong(depth); }
  int64_t bytesFor(int64_t lines) const { return ceilDiv(lines, width) * panelBytes(); }
  /// The same memory, from a line that starts a panel and from an element that starts a word.
  Panels from(int64_t line, int64_t element = 0) const {
    return {data + bytesFor(line) + bytesAlong(element), width, depth, element_bits, group};
  }
};

/// Sets `offsets` to those of some of a layout's elements, counted in row-major order.
void listOffsets(const Layout& layout, Interval elements, Ints& offsets);

/// Copies `source[lines[l] + depths[d]]` to line `l` and depth `d`. If `order` is given, it takes
/// only those of the whole words. It is quick wherever four lines or four words are neighbours.
void pack(const Panels& panels, const std::byte* source, IntSpan lines, IntSpan depths,
          IntSpan order = {});
/// The way back.
void unpack(const Panels& panels, std::byte* plain, IntSpan lines, IntSpan depths);

}  // namespace weft::cpu
