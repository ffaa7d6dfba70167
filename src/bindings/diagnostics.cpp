#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "bindings/parts.h"
#include "runtime/cache/disk_cache.h"
#include "runtime/inspect/census.h"
#include "runtime/inspect/explanation.h"
#include "support/debug.h"
#include "torch/device/profiler.h"
#include "torch/device/selection.h"
#include "torch/device/storage.h"
#include "torch/ops/copies.h"
#include "torch/sparse/parts.h"

namespace weft::python {
namespace {

namespace py = pybind11;
using aten::metrics;
using aten::runtime;
using aten::tracer;

double secondsOf(int64_t nanoseconds) { return static_cast<double>(nanoseconds) * 1e-9; }

py::dict totals() {
  using namespace py::literals;
  const Metrics& metrics = aten::metrics();
  return py::dict(
      "ops_recorded"_a = metrics[Counter::OpsRecorded], "flushes"_a = metrics[Counter::Flushes],
      "host_reads"_a = metrics[Counter::HostReads], "plans_built"_a = metrics[Counter::PlansBuilt],
      "kernels_compiled"_a = metrics[Counter::KernelsCompiled],
      "kernels_launched"_a = metrics[Counter::KernelsLaunched],
      "trace_seconds"_a = secondsOf(metrics[Counter::TraceNanoseconds]),
      "compile_seconds"_a = secondsOf(metrics[Counter::CompileNanoseconds]),
      "execute_seconds"_a = secondsOf(metrics[Counter::ExecuteNanoseconds]),
      "wait_seconds"_a = secondsOf(metrics[Counter::WaitNanoseconds]));
}

py::list rowsOf(const std::vector<Metrics::NamedCost>& costs) {
  py::list rows;
  for (const auto& [name, runs, nanoseconds] : costs) {
    rows.append(py::make_tuple(name, runs, secondsOf(nanoseconds)));
  }
  return rows;
}

py::list stopCensus() {
  py::list rows;
  for (const auto& [name, serial, jobs] : Census::stop())
    rows.append(py::make_tuple(name, serial, jobs));
  return rows;
}

py::list syncRows() {
  py::list rows;
  for (const SyncTally& tally : metrics().syncs()) {
    rows.append(py::make_tuple(tally.cause, tally.file, tally.line, tally.blocks, tally.count,
                               tally.flushes, secondsOf(tally.wait_nanoseconds)));
  }
  return rows;
}

std::pair<std::string, std::string> explainTensors(const std::vector<at::Tensor>& tensors) {
  const OnDevice on_device(tracer().pendingDevice());
  const Recording recorder(tracer());
  std::vector<NodeId> wanted;
  for (const at::Tensor& tensor : tensors) {
    for (const at::Tensor& part :
         aten::isSparse(tensor) ? aten::partsOf(tensor) : std::vector{tensor}) {
      // Asking a lazy tensor for its storage would wait.
      const Storage& storage = aten::storageOf(part.unsafeGetTensorImpl()->unsafe_storage());
      if (storage.isPending()) wanted.push_back(storage.pendingNode());
    }
  }
  const std::vector<NodeId> kept = recorder->pendingNodes();
  const Explanation explanation = explain(recorder->trace(), tensors.empty() ? kept : wanted, kept,
                                          aten::capabilities().compiles_whole_graphs);
  return {toString(explanation), toSvg(explanation)};
}

}  // namespace

void defineDiagnostics(py::module_& module) {
  module.def("totals", totals);
  module.def("replays", [] { return metrics()[Counter::Replays]; });
  module.def("runs_on_caller", [] { return metrics()[Counter::RunsOnCaller]; });
  module.def("target_counts", [] { return aten::backend().target->counts(); });
  module.def("kernel_costs", [] { return rowsOf(metrics().kernels()); });
  module.def("library_costs", [] { return rowsOf(metrics().libraryCalls()); });
  module.def("start_census", Census::start);
  module.def("stop_census", stopCensus);
  module.def("syncs", syncRows);
  module.def("compiles", [] { return metrics().compiles(); });
  module.def("reset_metrics", [] { metrics().reset(); });

  module.def("explain", explainTensors);
  module.def("add_sync_bans", [](int count) { return tracer().caller().sync_bans += count; });
  module.def("copy_once_flushed", aten::copyOnceFlushed, py::call_guard<py::gil_scoped_release>());
  module.def("set_debug_modes",
             [](bool blocks, bool audits) { tracer().setModes({blocks, audits}); });
  module.def("set_blocking", [](bool blocks) {
    const DebugModes before = tracer().modes();
    tracer().setModes({blocks, before.audits});
    return before.blocks;
  });
  module.def("has_debug_modes", [] { return tracer().modes().blocks || tracer().modes().audits; });
  module.def("raise_debug_level",
             [](int level) { raiseDebugLevel(static_cast<DebugLevel>(level)); });
  module.def("start_profiling", aten::startProfiling);
  module.def("stop_profiling", aten::stopProfiling);

  module.def("cache_folder", [] { return py::bytes(DiskCache::usersFolder().string()); });
  module.def("use_cache_folder", [](const std::string& folder, bool is_read_only) {
    runtime().useCacheFolder(folder, is_read_only);
  });
  module.def("target_obstacle", [] { return aten::targetChoice().obstacle(aten::deviceIndex()); });
  module.def("target_reason", [] { return aten::targetChoice().reason(); });
  module.def("describe_target", [] {
    return aten::targetChoice().name + ": " +
           aten::backend().target->facts(aten::deviceIndex()).description;
  });
}

}  // namespace weft::python
