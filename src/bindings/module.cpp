#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "bindings/interpreter.h"
#include "torch/device.h"
#include "torch/generator.h"

namespace {

namespace py = pybind11;
using weft::Counter;
using weft::aten::runtime;

py::dict metrics() {
  using namespace py::literals;
  const weft::Metrics& totals = runtime().metrics();
  const auto seconds = [&](Counter counter) { return static_cast<double>(totals[counter]) * 1e-9; };
  return py::dict(
      "ops_recorded"_a = totals[Counter::OpsRecorded], "flushes"_a = totals[Counter::Flushes],
      "host_reads"_a = totals[Counter::HostReads], "plans_built"_a = totals[Counter::PlansBuilt],
      "kernels_compiled"_a = totals[Counter::KernelsCompiled],
      "kernels_launched"_a = totals[Counter::KernelsLaunched],
      "library_calls"_a = totals.libraryCalls(),
      "trace_seconds"_a = seconds(Counter::TraceNanoseconds),
      "compile_seconds"_a = seconds(Counter::CompileNanoseconds),
      "execute_seconds"_a = seconds(Counter::ExecuteNanoseconds),
      "wait_seconds"_a = seconds(Counter::WaitNanoseconds));
}

}  // namespace

// Whatever can raise a PyTorch error is reached through PyTorch's own bindings, which translate it.
PYBIND11_MODULE(_C, module) {
  weft::aten::registerDevice();
  weft::aten::setInterpreter(weft::python::interpreter());

  module.def("flush", [] { runtime().flush(weft::FlushCause::Sync); });
  module.def("drain", [] { runtime().drain(); });
  module.def("finish", [] { runtime().finish(); });
  module.def("set_memory_limit",
             [](int64_t bytes) { weft::MemoryPool::instance().setLimit(bytes); });
  module.def("metrics", metrics);
  module.def("reset_metrics", [] { runtime().metrics().reset(); });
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
