#pragma once

#include "ir/graph.h"
#include "stablehlo/shapes.h"

namespace weft::stablehlo {

/// As `weft::Index`. Its value has the layout's sizes, or none.
struct Displacement {
  Value value;
  IndexedAxis axis;
};

/// A Gather, from a source in any shape. It takes whole slices along the dimensions in which no
/// index varies.
Value gather(Value source, const Layout& layout, std::span<const Displacement> indices);
/// A Scatter. The result has the base's shape. The order of colliding writes is the compiler's to
/// choose, but with `keeps_order` the last of those that overwrite wins.
Value scatter(Value base, const Layout& region, std::span<const Displacement> indices, Value value,
              Op combiner, bool keeps_order);

}  // namespace weft::stablehlo
