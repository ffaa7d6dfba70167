#pragma once

#include "stablehlo/cells.h"
#include "stablehlo/shapes.h"

namespace weft::stablehlo {

/// A View, of a source in any shape. It is a gather only for long windows that overlap.
Value select(Value source, const Layout& layout);
/// An Update. The result has the base's shape.
Value overwrite(Value base, const Layout& region, Value value);

/// From a value with one dimension for each of `dims`, which are some of those of `sizes` in any
/// order, to one with `sizes`.
Value spread(Value x, const Ints& dims, const Ints& sizes);
/// The way back, for a value whose other dimensions have size 1.
Value collect(Value x, const Ints& dims);

}  // namespace weft::stablehlo
