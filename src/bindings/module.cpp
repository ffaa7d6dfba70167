#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>

#include "bindings/parts.h"
#include "runtime/memory/host_pool.h"
#include "torch/device/generator.h"
#include "torch/device/selection.h"
#include "torch/ops/products.h"

namespace py = pybind11;
using weft::FlushCause;
using weft::aten::executor;
using weft::aten::runtime;
using weft::aten::tracer;
using weft::aten::waiter;

namespace {

// These issue the warnings of library calls, which PyTorch's wrapper hands to Python.
void synchronize() { waiter().synchronize(); }
void finish() { waiter().finish(); }

}  // namespace

PYBIND11_MODULE(_C, module) {
  py::register_local_exception_translator(
      [](std::exception_ptr error) {  // NOLINT(performance-unnecessary-value-param)
        try {
          std::rethrow_exception(error);
        } catch (const c10::Error&) {
          torch::translate_exception_to_python(error);
        }
      });
  const auto unexpected_sync = py::reinterpret_steal<py::object>(PyErr_NewExceptionWithDoc(
      "torch_weft.UnexpectedSync", "A line would have waited for the device, inside forbid_sync().",
      PyExc_RuntimeError, nullptr));
  module.attr("UnexpectedSync") = unexpected_sync;

  weft::aten::registerDevice();
  weft::aten::setInterpreter(weft::python::interpreter(unexpected_sync.ptr()));
  weft::python::defineDiagnostics(module);
  weft::python::defineAutocast(module);
  weft::python::defineDeviceAlias(module);
  weft::python::defineReplayer(module);
  weft::python::defineControlFlow(module);
  weft::python::defineDistributed(module);
  weft::python::defineLazySizes(module);
  weft::python::defineDlpack(module);
  weft::python::defineWholeGraphs(module);

  module.def("device_count", []() -> int { return +weft::aten::deviceCount(); });
  module.def("device_index", []() -> int { return +weft::aten::deviceIndex(); });
  module.def("select_device", [](int index) {
    TORCH_CHECK(std::in_range<c10::DeviceIndex>(index), "there is no device weft:", index);
    weft::aten::selectDevice(static_cast<c10::DeviceIndex>(index));
  });
  module.def("device_facts", [](c10::DeviceIndex index) {
    weft::aten::requireTarget();
    const weft::DeviceFacts facts =
        weft::aten::backend().target->facts(weft::aten::checkedIndex(index));
    return std::tuple(facts.name, facts.processors, facts.architecture);
  });
  module.def("has_several_devices", [] { return weft::aten::capabilities().has_several_devices; });
  module.def("shares_host_memory", [] { return weft::aten::capabilities().shares_host_memory; });
  module.def("has_several_attentions",
             [] { return weft::aten::libraryTraits().has_several_attentions; });
  module.def("library_device", weft::aten::libraryDevice);
  module.def("flush", [] { tracer().flush(FlushCause::Sync); });
  module.def("is_capturing", [] { return tracer().isCapturing(); });
  module.def("begin_step", [] { tracer().beforeOptimizerStep(); });
  module.def("end_step", [] { tracer().flush(FlushCause::OptimizerStep); });
  module.def("synchronize", torch::wrap_pybind_function(synchronize));
  module.def("drain", [] { executor().drain(/*interruptible=*/true); });
  module.def("finish_library_calls", [] { waiter().finishLibraryCalls(); });
  module.def("finish", torch::wrap_pybind_function(finish));
  module.def("report_unseen_failures", [] { return runtime().reportUnseenFailures(); });
  module.def("set_memory_limit", [](int64_t bytes) { weft::HostPool::instance().setLimit(bytes); });
  module.def("zero_size_thresholds", weft::aten::zeroSizeThresholds);
  module.def("generator_state", [] {
    const auto [seed, offset] = weft::aten::takeDraws(std::nullopt, 0);
    return std::pair(seed, offset);
  });
  module.def("set_generator_state", [](uint64_t seed, uint64_t offset) {
    at::Generator generator = weft::aten::defaultGenerator();
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(seed);
    generator.set_offset(offset);
  });
}
