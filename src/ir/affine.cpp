#include "ir/affine.h"

#include <cstdlib>

namespace weft {
namespace {

/// Writes `number` in the mixed radix `sizes`. The first digit is unbounded.
Ints digitsOf(int64_t number, IntSpan sizes) {
  Ints digits(sizes.size());
  for (size_t d = sizes.size(); d-- > 1;) {
    digits[d] = number % sizes[d];
    number /= sizes[d];
  }
  if (!digits.empty()) digits[0] = number;
  return digits;
}

}  // namespace

void Affine::addScaled(const Affine& term, int64_t scale) {
  offset += term.offset * scale;
  if (strides.size() < term.strides.size()) strides.resize(term.strides.size());
  for (size_t v = 0; v < term.strides.size(); ++v) strides[v] += term.strides[v] * scale;
}

Range Affine::bounds(std::span<const Range> variables) const {
  Range result{offset, offset};
  for (size_t v = 0; v < strides.size(); ++v) {
    const bool rising = strides[v] > 0;
    result.low += strides[v] * (rising ? variables[v].low : variables[v].high);
    result.high += strides[v] * (rising ? variables[v].high : variables[v].low);
  }
  return result;
}

std::optional<std::vector<Affine>> toCoordinates(const Affine& position,
                                                 std::span<const Range> variables, IntSpan sizes) {
  const size_t count = position.strides.size();
  int64_t first = position.offset;
  for (size_t v = 0; v < count; ++v) first += position.strides[v] * variables[v].low;

  std::vector<Affine> coordinates;
  coordinates.reserve(sizes.size());
  for (const int64_t digit : digitsOf(first, sizes)) coordinates.push_back({digit, Ints(count)});
  for (size_t v = 0; v < count; ++v) {
    if (position.strides[v] == 0 || variables[v].low == variables[v].high) continue;
    const Ints steps = digitsOf(position.strides[v], sizes);
    for (size_t d = 0; d < sizes.size(); ++d) {
      coordinates[d].strides[v] = steps[d];
      coordinates[d].offset -= steps[d] * variables[v].low;
    }
  }
  for (size_t d = 0; d < sizes.size(); ++d) {
    const Range range = coordinates[d].bounds(variables);
    if (range.low < 0 || range.high >= sizes[d]) return std::nullopt;
  }
  return coordinates;
}

std::optional<Split> findSplit(const Affine& position, IntSpan extents, IntSpan sizes) {
  for (size_t v = 0; v < extents.size(); ++v) {
    const int64_t step = std::abs(position.stride(v));
    if (step == 0) continue;
    int64_t boundary = 1;
    for (size_t d = sizes.size(); d-- > 1;) {
      boundary *= sizes[d];
      const int64_t factor = boundary / step;
      if (boundary % step == 0 && factor > 1 && factor < extents[v] && extents[v] % factor == 0) {
        return Split{v, factor};
      }
    }
  }
  return std::nullopt;
}

}  // namespace weft
