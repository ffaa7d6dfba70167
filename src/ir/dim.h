#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/error.h"

namespace weft {

/// One extent of a value: a constant, or a symbol that stands for a size which depends on data.
/// Planning needs every extent to be a constant.
class Dim {
 public:
  constexpr Dim(int64_t constant) : encoded_(constant) {}
  static constexpr Dim symbol(uint32_t id) { return {-1 - int64_t{id}}; }

  constexpr bool isSymbol() const { return encoded_ < 0; }
  constexpr uint32_t symbolId() const { return static_cast<uint32_t>(-1 - encoded_); }
  int64_t value() const {
    ensure(!isSymbol(), "a symbolic extent has no value yet");
    return encoded_;
  }

  friend constexpr bool operator==(Dim, Dim) = default;

 private:
  int64_t encoded_;
};

using Shape = std::span<const Dim>;
using Ints = std::vector<int64_t>;
using IntSpan = std::span<const int64_t>;

inline Ints valuesOf(Shape shape) {
  Ints values;
  values.reserve(shape.size());
  for (const Dim dim : shape) values.push_back(dim.value());
  return values;
}

inline int64_t product(IntSpan extents) {
  int64_t result = 1;
  for (const int64_t extent : extents) result *= extent;
  return result;
}

constexpr int64_t ceilDiv(int64_t count, int64_t step) { return (count + step - 1) / step; }

}  // namespace weft
