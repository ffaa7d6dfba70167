#pragma once

#include "ir/expr.h"
#include "ir/sorting.h"
#include "stablehlo/shapes.h"

namespace weft::stablehlo {

/// The region of a reduction or a scatter.
Builder::Block combining(Builder& builder, Op combiner, DType type);

/// Keeps the reduced dimensions, with size 1.
Value reduce(Op combiner, Value x, DimMask dims);
/// The same for a view of `source`, if that has windows which overlap or leave gaps.
std::optional<Value> reduceWindows(Op combiner, Value source, const Layout& layout, DimMask dims);
Value scan(Op combiner, Value x, size_t dim);
/// The Results of a Sort.
Values sort(Value keys, const Sorting& sorting);

}  // namespace weft::stablehlo
