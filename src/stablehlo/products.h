#pragma once

#include "ir/contraction.h"
#include "ir/convolution.h"
#include "ir/grouped_product.h"
#include "stablehlo/shapes.h"

// The operands may have any shape. Sums are of `type`, and use all the bits of their factors.

namespace weft::stablehlo {

/// Which dimensions of two factors go together.
struct Pairing {
  Ints left;
  Ints right;
};

/// Over the batch, the left factor's other dimensions, and the right one's.
Value dot(Value left, Value right, const Pairing& batch, const Pairing& depth, DType type);

Value contract(Value left, Value right, const Contraction& contraction, DType type);
/// Each group is multiplied with all the rows, or all the depth, and what is not its own is masked.
Value contractGroups(Value left, Value right, Value ends, const GroupedProduct& shape, DType type);
Value convolve(Value first, Value second, const Convolution& shape, Convolution::Role role,
               DType type);

}  // namespace weft::stablehlo
