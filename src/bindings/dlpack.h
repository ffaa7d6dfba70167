#pragma once

#include <pybind11/pybind11.h>

namespace weft::python {

void defineDlpack(pybind11::module_& module);

}  // namespace weft::python
