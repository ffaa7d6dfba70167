#pragma once

#include "runtime/inspect/explanation.h"

namespace weft {

/// The steps as boxes, each below those that it reads from, with a kernel's code as its tooltip.
/// Only the last 400 parts are drawn.
std::string toSvg(const Explanation& explanation);

}  // namespace weft
