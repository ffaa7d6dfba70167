#pragma once

#include "passes/rewritten.h"

namespace weft {

/// Turns a sum of shallow matrix products into one product of their concatenated factors.
///
/// The gradient of a weight that is used at every step of a loop is such a sum. Each term would
/// write and read a whole result for a few multiplications an element, and its factors are smaller
/// than that.
///
///   Add(Add(Add(Contract(%0, %1), Contract(%2, %3)), Contract(%4, %5)), Contract(%6, %7))
/// becomes
///   Contract(Update(Update(Update(Update(Empty, %0), %2), %4), %6),
///            Update(Update(Update(Update(Empty, %1), %3), %5), %7))
Rewritten joinProductSums(Rewritten program);

}  // namespace weft
