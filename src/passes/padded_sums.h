#pragma once

#include "passes/rewritten.h"

namespace weft {

/// Turns a long sum of small values, each padded with zeros, into additions to parts of one value.
///
/// The gradient of a tensor whose rows a loop takes in turn is such a sum. Each term would cost as
/// much as the whole tensor, and all of them would make a few huge kernels. With eight rows,
///
///   Add(Add(Pad(%0, 0), Pad(%1, 0)), ... Pad(%7, 0))
/// becomes, where each View is the part that is updated,
///   Update(Update(Add(Pad(%0, 0), 0), Add(View, %1)), ... Add(View, %7))
///
/// The one zero that is left turns -0 into 0, as the many did.
Rewritten scatterPaddedSums(Rewritten program);

}  // namespace weft
