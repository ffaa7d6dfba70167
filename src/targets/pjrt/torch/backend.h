#pragma once

#include "targets/backend.h"

namespace weft::pjrt {

std::unique_ptr<Backend> makeBackend(Host& host);

}  // namespace weft::pjrt
