#pragma once

#include <pybind11/pybind11.h>

#include "torch/device/device.h"

// The parts of the extension module, each from a file of its own.

namespace weft::python {

void defineAutocast(pybind11::module_& module);
void defineControlFlow(pybind11::module_& module);
/// Defines `Replayer`, which wraps a function from a list to a sequence.
void defineReplayer(pybind11::module_& module);
/// Defines what makes "xla" another name for the device.
void defineDeviceAlias(pybind11::module_& module);
/// Defines what shows where time goes and why a sync happened.
void defineDiagnostics(pybind11::module_& module);
void defineDistributed(pybind11::module_& module);
void defineDlpack(pybind11::module_& module);
/// Python, as the device sees it. A forbidden wait raises `unexpected_sync_type`.
aten::Interpreter interpreter(PyObject* unexpected_sync_type);
void defineLazySizes(pybind11::module_& module);
/// Defines exporting, and sharding by a compiler.
void defineWholeGraphs(pybind11::module_& module);

}  // namespace weft::python
