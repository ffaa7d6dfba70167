#pragma once

#include "passes/rewritten.h"

namespace weft {

/// Turns a sum of shallow matrix products into one product of their concatenated factors.
///
/// The gradient of a weight that is used at every step of a loop is such a sum. Each term would
/// write and read a whole result for a few multiplications an element, and its factors are smaller
/// than that.
Rewritten joinProductSums(Rewritten program);

}  // namespace weft
