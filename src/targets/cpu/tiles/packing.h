#pragma once

#include <cstddef>

#include "ir/layout.h"
#include "support/interval.h"

namespace weft::cpu {

/// A factor of a product as a microkernel likes it. Its lines (the right factor's columns, or the
/// left one's rows) are grouped in panels. A panel has `width` elements for each step along the
/// depth, and zeros for the lines that it lacks.
struct Panels {
  std::byte* data = nullptr;
  int64_t width = 0;
  int64_t depth = 0;
  int64_t element_bytes = 0;

  int64_t stepBytes() const { return width * element_bytes; }
  int64_t panelBytes() const { return depth * stepBytes(); }
  int64_t bytesFor(int64_t lines) const { return ceilDiv(lines, width) * panelBytes(); }
  /// The same memory, from a line that starts a panel and from a step along the depth.
  Panels from(int64_t line, int64_t step = 0) const {
    return {data + bytesFor(line) + (step * stepBytes()), width, depth, element_bytes};
  }
};

/// Sets `offsets` to those of some of a layout's elements, counted in row-major order.
void listOffsets(const Layout& layout, Interval elements, Ints& offsets);

/// Copies `source[lines[l] + steps[s]]` to line `l` and step `s`, or step `places[s]` if those are
/// given. It is quick wherever four lines or four steps are neighbours in memory.
void pack(const Panels& panels, const std::byte* source, IntSpan lines, IntSpan steps,
          IntSpan places = {});

}  // namespace weft::cpu
