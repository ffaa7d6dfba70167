#include "torch/dispatch/sharding.h"

#include <set>

#include "runtime/memory/resident.h"
#include "torch/device/device.h"
#include "torch/device/selection.h"
#include "torch/dispatch/call_device.h"
#include "torch/dispatch/control_flow.h"
#include "torch/dispatch/operator_table.h"

namespace weft::aten {
namespace {

void checkSharding(const Sharding& sharding, int64_t rank) {
  const auto& [sizes, devices] = sharding.mesh;
  const auto is_device = [](int64_t number) { return number >= 0 && number < deviceCount(); };
  TORCH_CHECK_VALUE(std::ranges::all_of(sizes, [](int64_t size) { return size > 0; }) &&
                        product(sizes) == std::ssize(devices) &&
                        std::ranges::all_of(devices, is_device) &&
                        std::set(devices.begin(), devices.end()).size() == devices.size(),
                    "a mesh needs a different device for each of its places");
  std::set<int64_t> axes;
  for (const auto& [dim, axis, outer, size] : sharding.splits) {
    TORCH_CHECK_VALUE(dim >= 0 && dim < rank && axis >= 0 && axis < std::ssize(sizes) &&
                          outer == 1 && size == sizes[axis] && axes.insert(axis).second,
                      "a sharding has to split dimensions along different axes of its mesh");
  }
}

}  // namespace

Tensor shardedCopy(const Tensor& tensor, const Sharding& sharding) {
  TORCH_CHECK(capabilities().partitions_graphs, "this target does not shard within one process");
  TORCH_CHECK_VALUE(isPlainValue(tensor),
                    "only a dense tensor on weft, with elements of a real type, can be sharded");
  checkSharding(sharding, tensor.dim());
  // So that each one's memory is counted.
  for (const int64_t device : sharding.mesh.devices) {
    const OnDevice each(static_cast<int>(device));
    openDevice();
  }
  const OnDevice on_device = onDeviceOf(tensor);
  return recordAs("weft::mark_sharding", [&] { return tensorOf(sharded(read(tensor), sharding)); });
}

std::optional<Sharding> shardingOf(const Tensor& tensor) {
  if (!isPlainValue(tensor)) return std::nullopt;
  const OnDevice on_device = onDeviceOf(tensor);
  const Reason reason(FlushCause::ImmediateOperator, "placements");
  Memory memory = waiter().fetch(storageOf(tensor), reason);
  const Resident* value = Resident::behind(memory);
  if (value == nullptr || value->sharding() == nullptr) return std::nullopt;
  if (!value->sharding()->splits.empty() &&
      !(tensor.is_contiguous() && tensor.sizes().equals(at::IntArrayRef(toInts(value->sizes()))))) {
    // The compiler works out what becomes of a sharding in a view.
    const Tensor copy =
        recordAs("weft::placements", [&] { return tensorOf(inMemory(read(tensor))); });
    memory = waiter().fetch(storageOf(copy), reason);
    value = Resident::behind(memory);
  }
  return *value->sharding();
}

}  // namespace weft::aten
