#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "support/error.h"

namespace weft {

using Ints = std::vector<int64_t>;
using IntSpan = std::span<const int64_t>;

inline int64_t product(IntSpan extents) {
  int64_t result = 1;
  for (const int64_t extent : extents) result *= extent;
  return result;
}

constexpr int64_t ceilDiv(int64_t count, int64_t step) { return (count + step - 1) / step; }

}  // namespace weft
