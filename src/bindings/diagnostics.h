#pragma once

#include <pybind11/pybind11.h>

namespace weft::python {

/// Defines what shows where time goes and why a sync happened.
void defineDiagnostics(pybind11::module_& module);

}  // namespace weft::python
