#pragma once

#include <Python.h>

#include "torch/device/device.h"

namespace weft::python {

/// Python, as the device sees it. A forbidden wait raises `unexpected_sync_type`.
aten::Interpreter interpreter(PyObject* unexpected_sync_type);

}  // namespace weft::python
