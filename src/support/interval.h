#pragma once

#include <algorithm>

#include "support/ints.h"

namespace weft {

struct Interval {
  int64_t first = 0;
  int64_t count = 0;

  int64_t end() const { return first + count; }
};

constexpr int64_t roundUp(int64_t count, int64_t unit) { return ceilDiv(count, unit) * unit; }

/// One of `parts` nearly equal shares of `total`, cut at multiples of `unit`.
inline Interval shareOf(int64_t total, int64_t part, int64_t parts, int64_t unit = 1) {
  const int64_t units = ceilDiv(total, unit);
  const int64_t first = units * part / parts * unit;
  return {first, std::min(units * (part + 1) / parts * unit, total) - first};
}

}  // namespace weft
