#include <torch/csrc/autograd/python_variable.h>

#include "bindings/parts.h"
#include "runtime/record/recorder.h"
#include "torch/dispatch/replayer.h"

namespace weft::python {
namespace {

namespace py = pybind11;
using Values = aten::Replayer::Values;

/// Nothing, unless all are tensors, numbers or None.
std::optional<Values> fromPython(const py::handle& sequence) {
  Values values;
  values.reserve(py::len(sequence));
  for (const py::handle item : sequence) {
    if (THPVariable_Check(item.ptr())) {
      values.emplace_back(THPVariable_Unpack(item.ptr()));
    } else if (PyBool_Check(item.ptr())) {
      values.emplace_back(item.ptr() == Py_True);
    } else if (PyLong_Check(item.ptr())) {
      int overflow = 0;
      values.emplace_back(
          static_cast<int64_t>(PyLong_AsLongLongAndOverflow(item.ptr(), &overflow)));
      if (overflow != 0) return std::nullopt;
    } else if (PyFloat_Check(item.ptr())) {
      values.emplace_back(PyFloat_AS_DOUBLE(item.ptr()));
    } else if (item.is_none()) {
      values.emplace_back();
    } else {
      return std::nullopt;
    }
  }
  return values;
}

py::list toPython(const Values& values) {
  py::list list(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const c10::IValue& value = values[i];
    list[i] = value.isTensor()   ? py::cast(value.toTensor())
              : value.isBool()   ? py::cast(value.toBool())
              : value.isInt()    ? py::cast(value.toInt())
              : value.isDouble() ? py::cast(value.toDouble())
                                 : py::none();
  }
  return list;
}

class CompiledGraph {
 public:
  CompiledGraph(py::function function, bool heeds_offsets)
      : function_(std::move(function)), replayer_(heeds_offsets) {}

  /// Empties `arguments`, so that their memory can be reused.
  py::object operator()(const py::list& arguments) {
    std::optional<Values> results;
    if (const std::optional<Values> values = fromPython(arguments)) {
      results = replayer_(*values, [&](const Values& stand_ins) { return record(stand_ins); });
    }
    if (!results) return function_(arguments);
    PyList_SetSlice(arguments.ptr(), 0, PY_SSIZE_T_MAX, nullptr);
    replayer_.startWork();
    return toPython(*results);
  }

 private:
  Values record(const Values& stand_ins) const {
    try {
      std::optional<Values> results = fromPython(function_(toPython(stand_ins)));
      if (!results) throw Uncapturable("it returns more than tensors and numbers");
      return std::move(*results);
    } catch (const py::error_already_set& error) {
      // If the error is the program's own, calling the function raises it again.
      if (!error.matches(PyExc_Exception)) throw;
      const std::string message = py::str(error.value());
      throw Uncapturable(message.substr(0, message.find('\n')));
    }
  }

  py::function function_;
  aten::Replayer replayer_;
};

}  // namespace

void defineReplayer(py::module_& module) {
  py::class_<CompiledGraph>(module, "Replayer")
      .def(py::init<py::function, bool>())
      .def("__call__", &CompiledGraph::operator());
}

}  // namespace weft::python
