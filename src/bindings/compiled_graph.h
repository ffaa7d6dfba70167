#pragma once

#include <pybind11/pybind11.h>

namespace weft::python {

/// Defines `Replayer`, which wraps a function from a list to a sequence.
void defineReplayer(pybind11::module_& module);

}  // namespace weft::python
