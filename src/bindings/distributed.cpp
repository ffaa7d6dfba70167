#include "bindings/distributed.h"

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "torch/device/selection.h"
#include "torch/distributed/backend.h"
#include "torch/distributed/receipt.h"

namespace weft::python {
namespace {

/// PyTorch's own binding of `exception` has no way to return one.
pybind11::object exceptionOf(const aten::Receipt& receipt) {
  const std::exception_ptr error = receipt.exception();
  if (!error) return pybind11::none();
  torch::translate_exception_to_python(error);
  return pybind11::error_already_set().value();
}

void defineReceipt(pybind11::module_& module) {
  pybind11::class_<aten::Receipt, c10d::Work, c10::intrusive_ptr<aten::Receipt>>(module, "Receipt")
      .def("exception", exceptionOf)
      .def("_wait_for_end", &aten::Receipt::waitForEnd,
           pybind11::call_guard<pybind11::gil_scoped_release>());
}

}  // namespace

void defineDistributed(pybind11::module_& module) {
  // Its base class is bound only in a PyTorch that has torch.distributed.
  if (pybind11::detail::get_type_info(typeid(c10d::Work)) != nullptr) defineReceipt(module);
  module.def("make_backend", aten::makeBackend);
  module.def("add_device_name", aten::addDeviceName);
}

}  // namespace weft::python
