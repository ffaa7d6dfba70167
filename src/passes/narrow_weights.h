#pragma once

#include "passes/rewritten.h"

namespace weft {

/// Has a product read the 8-bit values that its right factor is computed from, with their scales
/// and zero points, so that the factor itself is never stored. Matching the formula, and not some
/// library's operator, serves whichever library wrote it.
///
///   %0 = Input f32[2, 8] slot 0
///   %1 = Input i8[4, 8] slot 1
///   %2 = Input f32[4] slot 2
///   %3 = Cast f32[4, 8] %1
///   %4 = View f32[4, 8] %2 strides [1, 0] offset 0
///   %5 = Mul f32[4, 8] %3 %4
///   %6 = Contract f32[] %0 %5 left [1, 2, 8] strides [0, 8, 1] offset 0
///        right [1, 4, 8] strides [0, 8, 1] offset 0 depth_rank 1
///   %7 = Result f32[2, 4] %6 preallocated
/// has the call replaced by
///   %6 = ContractCodes f32[] %0 %1 %2 left [1, 2, 1, 8] strides [0, 8, 8, 1] offset 0
///        right [1, 4, 1, 8] strides [0, 8, 8, 1] offset 0 codes i8 weights f32
///        then Mul [1, 4, 1] strides [0, 1, 0] offset 0 rounded f32
Rewritten keepWeightsNarrow(Rewritten program);

}  // namespace weft
