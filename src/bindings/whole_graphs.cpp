#include <pybind11/stl.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>

#include "bindings/parts.h"
#include "torch/device/selection.h"
#include "torch/dispatch/export.h"
#include "torch/dispatch/sharding.h"

namespace weft::python {
namespace {

namespace py = pybind11;

/// A mesh's sizes and devices, and each split's fields.
using PlainSharding = std::tuple<Ints, Ints, std::vector<std::array<int64_t, 4>>>;

std::tuple<std::string, aten::Tensors, Ints> exportFunction(const py::function& function,
                                                            const aten::Tensors& inputs,
                                                            const aten::Tensors& known) {
  auto [text, weights, origins] = aten::exportCall(
      [&](const aten::Tensors& given) { return function(given).cast<aten::Tensors>(); }, inputs,
      known);
  return {std::move(text), std::move(weights), std::move(origins)};
}

at::Tensor shard(const at::Tensor& tensor, const PlainSharding& plain) {
  const auto& [sizes, devices, splits] = plain;
  Sharding sharding{{sizes, devices}};
  for (const auto& [dim, axis, outer, size] : splits)
    sharding.splits.push_back({dim, axis, outer, size});
  return aten::shardedCopy(tensor, sharding);
}

std::optional<PlainSharding> plainShardingOf(const at::Tensor& tensor) {
  const std::optional<Sharding> sharding = aten::shardingOf(tensor);
  if (!sharding) return std::nullopt;
  PlainSharding plain{sharding->mesh.sizes, sharding->mesh.devices, {}};
  for (const auto& [dim, axis, outer, size] : sharding->splits)
    std::get<2>(plain).push_back({dim, axis, outer, size});
  return plain;
}

}  // namespace

void defineWholeGraphs(py::module_& module) {
  module.def("export", torch::wrap_pybind_function(exportFunction));
  module.def("export_pending", torch::wrap_pybind_function(aten::exportPending));
  module.def("partitions_graphs", [] { return aten::capabilities().partitions_graphs; });
  module.def("shard", torch::wrap_pybind_function(shard));
  module.def("sharding_of", torch::wrap_pybind_function(plainShardingOf));
}

}  // namespace weft::python
