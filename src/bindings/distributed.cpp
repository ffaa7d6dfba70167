#include <pybind11/chrono.h>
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

/// Python makes them, since NCCL's class is not in every build. A backend may outlive the
/// interpreter, and so holds none of its objects.
aten::Transports connectInPython(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                                 std::chrono::milliseconds timeout) {
  using Group = c10::intrusive_ptr<c10d::Backend>;
  const pybind11::gil_scoped_acquire gil;
  auto [for_device, for_host, for_library, device_names] =
      pybind11::module_::import("torch_weft._distributed")
          .attr("connect")(store, rank, size, timeout)
          .cast<std::tuple<Group, Group, std::optional<Group>, std::vector<std::string>>>();
  return {for_device, for_host, for_library.value_or(nullptr), device_names};
}

void defineBackend(pybind11::module_& module) {
  pybind11::class_<aten::DeviceOptions, c10d::Backend::Options,
                   c10::intrusive_ptr<aten::DeviceOptions>>(module, "DeviceOptions")
      .def("__deepcopy__", [](const aten::DeviceOptions& self, const pybind11::dict& /*memo*/) {
        return c10::make_intrusive<aten::DeviceOptions>(self.timeout);
      });
  pybind11::class_<aten::DeviceBackend, c10d::Backend, c10::intrusive_ptr<aten::DeviceBackend>>(
      module, "DeviceBackend")
      .def_property_readonly("options", &aten::DeviceBackend::getBackendOptions)
      .def("get_error", &aten::DeviceBackend::getError)
      // `new_group` calls it on the ranks that it leaves out. They have no part in making a group.
      .def("perform_nocolor_split", [](aten::DeviceBackend& /*self*/, c10::Device /*device*/) {});
  module.def("make_backend", [](c10::intrusive_ptr<c10d::Store> store, int rank, int size,
                                std::chrono::milliseconds timeout) {
    return c10::make_intrusive<aten::DeviceBackend>(connectInPython, std::move(store), rank, size,
                                                    timeout);
  });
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
  // Their base classes are bound only in a PyTorch that has torch.distributed.
  if (pybind11::detail::get_type_info(typeid(c10d::Work)) != nullptr) {
    defineBackend(module);
    defineCollectiveWork(module);
  }
  module.def("library_device_type", [] {
    return c10::DeviceTypeName(aten::libraryTraits().device_type, /*lower_case=*/true);
  });
  module.def("add_device_name", aten::addDeviceName);
}

}  // namespace weft::python
