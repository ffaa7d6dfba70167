// Operators whose results' sizes depend on data. In `lazy_sizes`, each makes a symbol.

#include <ATen/ops/index.h>

#include <set>

#include "support/lru_cache.h"
#include "torch/device/device.h"
#include "torch/lazy/count.h"
#include "torch/lazy/rules.h"
#include "torch/lazy/size_node.h"
#include "torch/ops/masks.h"

namespace weft::aten {
namespace {

/// With only one possible value, it would be simplified away before it is taken.
std::shared_ptr<Symbol> countUpTo(const Size& most) {
  return std::make_shared<Count>(Bounds{0, std::max(most.bounds().high, 1.0L)});
}

Tensor lazyList(const Size& length, at::ScalarType type) {
  return makeTensorOrLazy(Shape::dense({length}), type);
}

bool isCountable(const Tensor& tensor) {
  return isPlainOnDevice(tensor) && !isWideUnsigned(typeOf(tensor));
}

Size elementCount(const Tensor& tensor) { return toSize(tensor.sym_numel()); }

/// One unchanged mask has one count, and so `x[mask]` and `y[mask]` are known to be alike.
std::shared_ptr<Symbol> countOfMask(const Tensor& mask) {
  constexpr size_t kRemembered = 16;
  // For each thread, because a count is lost if the thread that takes it has failed.
  thread_local LruCache<std::weak_ptr<Symbol>> recent(kRemembered);
  // A write to a lazy tensor changes its version only once its sequence is recorded.
  if (isLazy(mask)) const Recording recording(tracer());
  const Storage& storage = storageOf(mask.unsafeGetTensorImpl()->unsafe_storage());
  // After a failure, a count may never have been taken.
  const std::string key =
      c10::str(Symbol::failureCount(), ' ', storage.id(), ' ', storage.version(), mask.dtype(),
               mask.sym_sizes(), mask.sym_strides(), mask.sym_storage_offset());
  if (!recent.find(key)) recent.insert(key, std::make_shared<std::weak_ptr<Symbol>>(), 1);
  std::weak_ptr<Symbol>& remembered = *recent.find(key);
  std::shared_ptr<Symbol> count = remembered.lock();
  if (!count) remembered = count = countUpTo(elementCount(mask));
  return count;
}

Tensor nonzeroShape(const Tensor& mask) {
  require(isCountable(mask) && mask.dim() > 0 && elementCount(mask) != 0);
  const Size rows = Size(countOfMask(mask)).simplified();
  return makeTensorOrLazy(Shape::dense({rows, mask.dim()}, Ints{1, 0}), at::kLong);
}

bool hasDeviceMask(Arguments arguments) {
  return std::ranges::any_of(arguments[1].toListRef(), [](const c10::IValue& index) {
    return isMask(index) && isOnDevice(index.toTensor());
  });
}

Tensor lazyIndex(const Tensor& self, const c10::IValue& given) {
  require(isCountable(self));
  c10::List<std::optional<Tensor>> indices;
  for (const c10::IValue& index : given.toListRef()) {
    if (!isMask(index)) {
      indices.push_back(index.toOptional<Tensor>());
      continue;
    }
    const Tensor& mask = index.toTensor();
    require(mask.dim() > 0 && std::ssize(indices) + mask.dim() <= self.dim() &&
            toSizes(self.sym_sizes().slice(indices.size(), mask.dim())) ==
                toSizes(mask.sym_sizes()));
    const Tensor places = mask.nonzero();
    for (int64_t d = 0; d < mask.dim(); ++d) indices.push_back(places.select(1, d));
  }
  return at::index(self, indices);
}

Tensor lazyMaskedSelect(Tensor self, Tensor mask) {
  require(isCountable(self) && isCountable(mask) && mask.scalar_type() == at::kBool &&
          self.dim() + mask.dim() > 0);
  if (toSizes(self.sym_sizes()) != toSizes(mask.sym_sizes())) {
    mask = mask.logical_or(self.new_zeros_symint(self.sym_sizes(), at::kBool));
    self = self.expand_symint(mask.sym_sizes());
  }
  return self.index(c10::List<std::optional<Tensor>>({mask}));
}

Results uniqueShapes(const Tensor& self, bool /*sorted*/, bool gives_inverse, bool gives_counts) {
  require(isCountable(self) && self.dim() > 0 && self.scalar_type() != at::kBool &&
          elementCount(self) != 0);
  const Size count(countUpTo(elementCount(self)));
  const auto inverse =
      gives_inverse || gives_counts ? toSizes(self.sym_sizes()) : std::vector{Size()};
  return {lazyList(count, self.scalar_type()), makeTensorOrLazy(Shape::dense(inverse), at::kLong),
          lazyList(gives_counts ? count : 0, at::kLong)};
}

Results uniqueShapesWithoutCounts(const Tensor& self, bool sorted, bool gives_inverse) {
  Results results = uniqueShapes(self, sorted, gives_inverse, false);
  results.pop_back();
  return results;
}

Tensor bincountShape(const Tensor& self, const Tensor& weights, const c10::IValue& least) {
  require(isCountable(self) && self.dim() == 1 && at::isIntegralType(self.scalar_type(), false) &&
          least.isInt() && least.toInt() >= 0 && elementCount(self) != 0);
  const at::ScalarType type = !weights.defined()                    ? at::kLong
                              : weights.scalar_type() == at::kFloat ? at::kFloat
                                                                    : at::kDouble;
  const Bounds bounds{static_cast<long double>(least.toInt()), Size::kMaxCount};
  return lazyList(Size(std::make_shared<Count>(bounds)), type);
}

Tensor repeatShape(const Tensor& repeats, const c10::IValue& output_size) {
  const at::ScalarType type = repeats.scalar_type();
  require(isCountable(repeats) && repeats.dim() == 1 && (type == at::kLong || type == at::kInt));
  if (output_size.isNone()) return lazyList(Size(countUpTo(Size::kMaxCount)), type);
  const Size length = toSize(output_size.toSymInt());
  require(length.known().value_or(1) > 0 && elementCount(repeats) != 0);
  return lazyList(length, type);
}

Results coalescedShapes(const Tensor& indices, const Tensor& values) {
  require(isCountable(indices) && isCountable(values));
  std::vector<Size> sizes = toSizes(values.sym_sizes());
  sizes[0] = Size(countUpTo(sizes[0]));
  return {makeTensorOrLazy(Shape::dense({toSize(indices.sym_size(0)), sizes[0]}), at::kLong),
          makeTensorOrLazy(Shape::dense(sizes), values.scalar_type())};
}

bool startsOnDevice(Arguments arguments) { return isOnDevice(arguments[0].toTensor()); }

}  // namespace

void addCountingOperators(OperatorTable& table) {
  table.shapeRule("nonzero", nonzeroShape);
  table.compose("masked_select", lazyMaskedSelect);
  table.compose("index.Tensor", lazyIndex, hasDeviceMask);
  table.shapeRule("_unique", uniqueShapesWithoutCounts);
  table.shapeRule("_unique2", uniqueShapes);
  table.shapeRule("bincount", bincountShape);
  table.shapeRule("repeat_interleave.Tensor", repeatShape);
  table.shapeRule("coalesced", coalescedShapes);
  // A write needs no sizes, and what is wrong with them comes to light when it runs.
  for (const char* name : {"_index_put_impl_", "masked_scatter_"})
    table.shapeRule(name, [] { return Results(); });
}

CountingTest countingTestOf(const OperatorHandle& op) {
  static const std::set<std::string_view> kAlwaysCounting{
      "_unique",         "_unique2",      "bincount", "coalesced",
      "masked_scatter_", "masked_select", "nonzero"};
  const std::string name = shortName(op);
  if (name == "index.Tensor") return hasDeviceMask;
  if (name == "_index_put_impl_")
    return [](Arguments all) { return hasDeviceMask(all) && putsThroughMask(all); };
  if (name == "repeat_interleave.Tensor")
    return [](Arguments all) { return startsOnDevice(all) && all[1].isNone(); };
  return kAlwaysCounting.contains(name) ? startsOnDevice : nullptr;
}

}  // namespace weft::aten
