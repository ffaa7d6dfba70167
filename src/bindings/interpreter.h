#pragma once

#include "torch/device.h"

namespace weft::python {

/// Python, as the device sees it.
aten::Interpreter interpreter();

}  // namespace weft::python
