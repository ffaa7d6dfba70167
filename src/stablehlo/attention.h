#pragma once

#include "ir/attention.h"
#include "stablehlo/builder.h"

namespace weft::stablehlo {

using ScalarReader = std::function<Value(int64_t slot, DType type)>;

/// The Results of an Attend or an AttendBackward, from products and a softmax. `type` is that of
/// the arithmetic.
Values attend(Op op, const Values& operands, const Attention& shape, DType type,
              const ScalarReader& scalar);

}  // namespace weft::stablehlo
