#pragma once

#include "targets/backend.h"

namespace weft::cpu {

/// Where the processor has AMX, its products of bfloat16 go through PyTorch's microkernel for that.
std::unique_ptr<Backend> makeBackend(Host& host);

/// For tests: takes that microkernel on a processor without AMX too, where oneDNN then uses
/// vectors.
void assumeMatrixUnit();

}  // namespace weft::cpu
