// A device tensor's address must never be read, and PyTorch has no hook to keep DLPack from handing
// it out. So its exporters are guarded in their C tables, which also reaches a function that was
// imported, or a table that was looked up, before weft was.

#include <ATen/dlpack.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>

#include "bindings/parts.h"

namespace weft::python {
namespace {

namespace py = pybind11;

constexpr std::array kExporters{"_to_dlpack", "_to_dlpack_versioned"};

// PyTorch's own.
std::array<PyCFunctionWithKeywords, kExporters.size()> plain_exporters;
DLPackExchangeAPI plain_exchange;

bool isDeviceTensor(PyObject* object) {
  return object != nullptr && THPVariable_Check(object) &&
         THPVariable_Unpack(object).is_privateuseone();
}

void refuseExport() {
  PyErr_SetString(PyExc_BufferError,
                  "a weft tensor cannot be shared through DLPack; call .cpu() first, or ask for a "
                  "copy, as in from_dlpack(tensor, copy=True)");
}

/// Lets a copy through, which is on the host unless the consumer names another place.
template <size_t Exporter>
PyObject* exportCopyOnly(PyObject* self, PyObject* arguments, PyObject* keywords) {
  HANDLE_TH_ERRORS
  PyObject* tensor = PyTuple_GET_SIZE(arguments) > 0 ? PyTuple_GET_ITEM(arguments, 0)
                     : keywords != nullptr           ? PyDict_GetItemString(keywords, "data")
                                                     : nullptr;
  if (!isDeviceTensor(tensor)) return plain_exporters[Exporter](self, arguments, keywords);

  py::dict options;
  if (keywords != nullptr) options.attr("update")(py::handle(keywords));
  const py::object copy = options.attr("get")("copy");
  py::object place = options.attr("get")("dl_device");
  if (!py::bool_(place) && py::bool_(copy))
    options["dl_device"] = place = py::make_tuple(+kDLCPU, 0);
  if (!py::bool_(place) || py::int_(+kDLExtDev).equal(place[py::int_(0)]) ||
      copy.is(py::bool_(false))) {
    refuseExport();
    return nullptr;
  }
  return plain_exporters[Exporter](self, arguments, options.ptr());
  END_HANDLE_TH_ERRORS
}

/// The C exchange API has no way to ask for a copy.
template <auto Member, typename Out>
int exchangeUnlessOnDevice(void* object, Out out) {
  if (!isDeviceTensor(static_cast<PyObject*>(object))) return (plain_exchange.*Member)(object, out);
  refuseExport();
  return -1;
}

template <size_t Exporter>
void guardExporter(const py::module_& torch, bool is_guarded) {
  const py::object function = torch.attr(kExporters[Exporter]);
  TORCH_CHECK(PyCFunction_Check(function.ptr()) &&
                  PyCFunction_GET_FLAGS(function.ptr()) == (METH_VARARGS | METH_KEYWORDS),
              kExporters[Exporter], " is not the built-in function that it was");
  PyCFunction& entry = reinterpret_cast<PyCFunctionObject*>(function.ptr())->m_ml->ml_meth;
  PyCFunctionWithKeywords& plain = plain_exporters[Exporter];
  if (plain == nullptr) plain = std::bit_cast<PyCFunctionWithKeywords>(entry);
  entry = std::bit_cast<PyCFunction>(is_guarded ? &exportCopyOnly<Exporter> : plain);
}

void guardExchange(const py::module_& torch, bool is_guarded) {
  DLPackExchangeAPI& api =
      *torch.attr("_dlpack_exchange_api")().cast<py::capsule>().get_pointer<DLPackExchangeAPI>();
  if (plain_exchange.header.version.major == 0) plain_exchange = api;
  if (!is_guarded) {
    api = plain_exchange;
    return;
  }
  api.managed_tensor_from_py_object_no_sync =
      exchangeUnlessOnDevice<&DLPackExchangeAPI::managed_tensor_from_py_object_no_sync>;
  api.dltensor_from_py_object_no_sync =
      exchangeUnlessOnDevice<&DLPackExchangeAPI::dltensor_from_py_object_no_sync>;
}

}  // namespace

void defineDlpack(py::module_& module) {
  module.def("guard_dlpack", [](const py::module_& torch, bool is_guarded) {
    guardExporter<0>(torch, is_guarded);
    guardExporter<1>(torch, is_guarded);
    guardExchange(torch, is_guarded);
  });
}

}  // namespace weft::python
