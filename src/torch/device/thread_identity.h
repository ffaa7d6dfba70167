#pragma once

#include "runtime/record/caller.h"

namespace weft::aten {

/// The program's thread that this one works for: itself, or the one that called `backward`.
Caller& currentCaller();

}  // namespace weft::aten
