#include <frameobject.h>
#include <pybind11/pybind11.h>
#include <torch/csrc/utils/pybind.h>

#include "bindings/parts.h"
#include "torch/device/storage.h"
#include "torch/sparse/parts.h"

namespace weft::python {
namespace {

namespace py = pybind11;

PyObject* unexpected_sync = nullptr;

/// A thread that C++ started may have no Python state.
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

template <typename Object>
py::object owned(Object* object) {
  return py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(object));
}

/// A file's name need not be valid Unicode.
std::string bytesOf(PyObject* text) {
  const py::object bytes = owned(PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace"));
  if (bytes) return PyBytes_AsString(bytes.ptr());
  PyErr_Clear();
  return "?";
}

/// The name of a frame's module, or null. The frame keeps it alive.
PyObject* moduleOf(PyFrameObject* frame) {
  static PyObject* const key = PyUnicode_InternFromString("__name__");
#if PY_VERSION_HEX >= 0x030B0000
  PyObject* name = PyDict_GetItem(owned(PyFrame_GetGlobals(frame)).ptr(), key);
#else
  PyObject* name = PyDict_GetItem(frame->f_globals, key);
#endif
  return name != nullptr && PyUnicode_Check(name) != 0 && PyUnicode_IS_ASCII(name) ? name : nullptr;
}

bool startsWith(PyObject* text, PyObject* prefix) {
  return PyUnicode_Tailmatch(text, prefix, 0, PY_SSIZE_T_MAX, -1) == 1;
}

/// Whether a file is in Python's own library, whose folder may hold other packages too.
bool isStandard(PyObject* file, std::string_view package) {
  static PyObject* const names = Py_NewRef(PySys_GetObject("stdlib_module_names"));
  static PyObject* const folder = py::module_::import("os")
                                      .attr("__file__")
                                      .attr("rpartition")("/")[py::int_(0)]
                                      .cast<py::str>()
                                      .release()
                                      .ptr();
  static PyObject* const frozen = PyUnicode_InternFromString("<frozen ");
  return startsWith(file, frozen) ||
         (startsWith(file, folder) && PySet_Contains(names, py::str(package).ptr()) == 1);
}

/// For a frame with no module: whether it is like the code that PyTorch writes for its graphs.
bool isGenerated(PyObject* file) {
  const std::string name = bytesOf(file);
  return name.starts_with('<') || name.find(":codegen(") != std::string::npos;
}

CallSite innermostUsersLine(PyThreadState* thread, CallSite site) {
  py::object owner = owned(PyThreadState_GetFrame(thread));
  while (owner) {
    auto* frame = reinterpret_cast<PyFrameObject*>(owner.ptr());
    PyObject* name = moduleOf(frame);
    const std::string_view module = name == nullptr ? "" : PyUnicode_AsUTF8(name);
    const std::string_view package = module.substr(0, module.find('.'));
    // Beyond it is only the launcher of the command.
    if (module == "torch_weft._cli") break;
    if (module == "torch._tensor_str") site.purpose = "print";
    if (module == "torch.serialization") site.purpose = "save";
    if (package != "torch" && package != "torch_weft") {
      const py::object code = owned(PyFrame_GetCode(frame));
      PyObject* file = reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename;
      if ((name != nullptr || !isGenerated(file)) && !isStandard(file, package)) {
        return {bytesOf(file), PyFrame_GetLineNumber(frame), site.purpose};
      }
    }
    owner = owned(PyFrame_GetBack(frame));
  }
  return site;
}

CallSite callSite(pthread_t principal) {
  if (!isPythonThread()) return {};
  const py::gil_scoped_acquire held;
  PyThreadState* own = PyThreadState_Get();
  CallSite site = innermostUsersLine(own, {});
  if (!site.file.empty() || principal == pthread_self()) return site;
  // Autograd's thread, while the principal stands at its call of `backward`.
  PyThreadState* thread = PyInterpreterState_ThreadHead(PyThreadState_GetInterpreter(own));
  while (thread != nullptr && thread->thread_id != principal) thread = PyThreadState_Next(thread);
  return thread == nullptr ? site : innermostUsersLine(thread, site);
}

void refuseSync(const std::string& message) {
  if (!isPythonThread()) throw std::runtime_error(message);
  const py::gil_scoped_acquire held;
  PyErr_SetString(unexpected_sync, message.c_str());
  throw py::error_already_set();
}

bool isUndone(const at::Tensor& tensor, const Failure& failure) {
  const auto is_undone = [&](const at::Tensor& part) { return isUndone(part, failure); };
  if (aten::isSparse(tensor)) return std::ranges::any_of(aten::partsOf(tensor), is_undone);
  // Asking a lazy tensor for its storage would wait.
  const c10::Storage& storage = tensor.unsafeGetTensorImpl()->unsafe_storage();
  // A fake tensor only says that it is on the device.
  return storage && storage.allocator() == &aten::allocator() &&
         !tensor.unsafeGetTensorImpl()->is_python_dispatch() &&
         aten::waiter().isUndone(aten::storageOf(storage), failure);
}

void forgetUndone(const Failure& failure) {
  if (!isPythonThread()) return;
  const py::gil_scoped_acquire held;
  const py::cpp_function is_undone(
      [&](const at::Tensor& tensor) { return isUndone(tensor, failure); });
  py::module_::import("torch_weft._failures").attr("forget_undone")(is_undone);
}

}  // namespace

aten::Interpreter interpreter(PyObject* unexpected_sync_type) {
  unexpected_sync = Py_NewRef(unexpected_sync_type);
  // Its statics run Python, which must not happen in the middle of a walk over frames.
  isStandard(py::str("").ptr(), "");
  return {waitWithoutGil, checkSignals, callSite, refuseSync, forgetUndone};
}

}  // namespace weft::python
