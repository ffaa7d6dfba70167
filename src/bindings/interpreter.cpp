#include "bindings/interpreter.h"

#include <pybind11/pybind11.h>

namespace weft::python {
namespace {

namespace py = pybind11;

/// Autograd's threads, for one, have no Python state and no frames.
bool isPythonThread() {
  return Py_IsInitialized() != 0 && PyGILState_GetThisThreadState() != nullptr;
}

void waitWithoutGil(const std::function<void()>& wait) {
  if (PyGILState_Check() == 0) {
    wait();
    return;
  }
  const py::gil_scoped_release released;
  wait();
}

void checkSignals() {
  if (!isPythonThread()) return;
  const py::gil_scoped_acquire held;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

bool isInsidePyTorch(PyFrameObject* frame) {
  const py::object globals = py::handle(reinterpret_cast<PyObject*>(frame)).attr("f_globals");
  PyObject* name = PyDict_GetItemString(globals.ptr(), "__name__");
  if (name == nullptr || PyUnicode_Check(name) == 0) return false;
  const auto module = py::cast<std::string_view>(py::handle(name));
  return module == "torch" || module.starts_with("torch.");
}

std::string usersLine() {
  if (!isPythonThread()) return {};
  const py::gil_scoped_acquire held;
  auto owner = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  while (owner) {
    auto* frame = reinterpret_cast<PyFrameObject*>(owner.ptr());
    if (!isInsidePyTorch(frame)) {
      const py::object file = owner.attr("f_code").attr("co_filename");
      const auto bytes = py::reinterpret_steal<py::bytes>(
          PyUnicode_AsEncodedString(file.ptr(), "utf-8", "replace"));
      return std::string(bytes) + ':' + std::to_string(PyFrame_GetLineNumber(frame));
    }
    owner = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetBack(frame)));
  }
  return {};
}

}  // namespace

aten::Interpreter interpreter() { return {waitWithoutGil, checkSignals, usersLine}; }

}  // namespace weft::python
