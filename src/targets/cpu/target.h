#pragma once

#include "runtime/run/target.h"

namespace weft::cpu {

/// The host's own processor, as one device that is open from the start. LLVM compiles its kernels.
std::unique_ptr<Target> makeTarget(const Host& host);

}  // namespace weft::cpu
