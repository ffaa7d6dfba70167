#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "bindings/parts.h"
#include "torch/device/selection.h"
#include "torch/distributed/backend.h"
#include "torch/distributed/work.h"

namespace weft::python {
namespace {

/// PyTorch's own binding of `exception` has no way to return one.
pybind11::object exceptionOf(const aten::CollectiveWork& work) {
  const std::exception_ptr error = work.exception();
  if (!error) return pybind11::none();
  torch::translate_exception_to_python(error);
  return pybind11::error_already_set().value();
}

void defineCollectiveWork(pybind11::module_& module) {
  pybind11::class_<aten::CollectiveWork, c10d::Work, c10::intrusive_ptr<aten::CollectiveWork>>(
      module, "CollectiveWork")
      .def("exception", exceptionOf)
      .def("_wait_for_end", &aten::CollectiveWork::waitForEnd,
           pybind11::call_guard<pybind11::gil_scoped_release>());
}

}  // namespace

void defineDistributed(pybind11::module_& module) {
  // Its base class is bound only in a PyTorch that has torch.distributed.
  if (pybind11::detail::get_type_info(typeid(c10d::Work)) != nullptr) defineCollectiveWork(module);
  module.def("make_backend", aten::makeBackend);
  module.def("add_device_name", aten::addDeviceName);
}

}  // namespace weft::python
