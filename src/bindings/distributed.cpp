#include "bindings/distributed.h"

#include <torch/csrc/utils/pybind.h>

#include "torch/distributed/backend.h"
#include "torch/target.h"

namespace weft::python {

void defineDistributed(pybind11::module_& module) {
  module.def("make_backend", aten::makeBackend);
  module.def("add_device_name", aten::addDeviceName);
}

}  // namespace weft::python
