// PyTorch keeps autocast's type for each thread, and starts every thread with float16 for an
// outside device. It has no hook for another default, so one is put before the functions that reach
// it.

#include "torch/dispatch/autocast.h"
#include "bindings/parts.h"

namespace py = pybind11;

namespace weft::python {
namespace {

/// A C function carries no state, so each wrapped one has an instance of its own.
template <size_t Number>
struct WrappedBuiltin {
  static inline PyMethodDef* entry = nullptr;
  static inline PyCFunction code = nullptr;

  static PyObject* callWithDefaultType(PyObject* self, PyObject* arguments, PyObject* keywords) {
    const aten::UsingAutocastState using_state;
    return std::bit_cast<PyCFunctionWithKeywords>(code)(self, arguments, keywords);
  }

  /// The function object stays the same, since Dynamo and TorchScript know it by its identity.
  static void wrap(const py::handle& function) {
    if (entry != nullptr) return;
    if (!PyCFunction_Check(function.ptr()) ||
        PyCFunction_GetFlags(function.ptr()) != (METH_VARARGS | METH_KEYWORDS)) {
      throw py::type_error("expected a built-in function that takes keywords");
    }
    entry = reinterpret_cast<PyCFunctionObject*>(function.ptr())->m_ml;
    code = std::exchange(entry->ml_meth, std::bit_cast<PyCFunction>(&callWithDefaultType));
  }

  static void restore() {
    if (entry != nullptr) std::exchange(entry, nullptr)->ml_meth = code;
  }
};

}  // namespace

void defineAutocast(py::module_& module) {
  module.def("give_threads_autocast_type",
             [](py::handle get_type, py::handle set_type, py::handle set_enabled) {
               WrappedBuiltin<0>::wrap(get_type);
               WrappedBuiltin<1>::wrap(set_type);
               WrappedBuiltin<2>::wrap(set_enabled);
               return py::cpp_function([] {
                 WrappedBuiltin<0>::restore();
                 WrappedBuiltin<1>::restore();
                 WrappedBuiltin<2>::restore();
               });
             });
}

}  // namespace weft::python
