// Operators whose results' sizes depend on data. In `lazy_sizes`, each makes a symbol.

#include <ATen/ops/index.h>

#include <deque>

#include "torch/device/device.h"
#include "torch/lazy/count.h"
#include "torch/lazy/rules.h"
#include "torch/lazy/segment.h"
#include "torch/lazy/size_node.h"
#include "torch/ops/masks.h"

namespace weft::aten {
namespace {

using c10::OperatorHandle;

/// The counts of the latest masks. With these, `x[mask]` and `y[mask]` are known to be alike.
class RecentMasks {
 public:
  static RecentMasks& ofThisThread() {
    thread_local RecentMasks masks;
    return masks;
  }

  std::shared_ptr<Symbol> find(const Tensor& mask) const {
    const auto found = std::ranges::find(entries_, keyOf(mask), &Entry::key);
    return found == entries_.end() ? nullptr : found->count.lock();
  }

  void add(const Tensor& mask, const std::shared_ptr<Symbol>& count) {
    if (entries_.size() == kCapacity) entries_.pop_back();
    entries_.push_front({keyOf(mask), count});
  }

  /// A write to a lazy tensor changes its version only once its segment is recorded.
  static void closeSegmentFor(const Tensor& mask) {
    if (isLazy(mask)) const Recording recording(tracer());
  }

 private:
  static constexpr size_t kCapacity = 16;

  struct Entry {
    std::string key;
    std::weak_ptr<Symbol> count;
  };

  /// After a failure, a count may never have been taken.
  static std::string keyOf(const Tensor& mask) {
    const Storage& storage = storageOf(mask.unsafeGetTensorImpl()->unsafe_storage());
    return c10::str(Symbol::failureCount(), ' ', storage.id(), ' ', storage.version(), mask.dtype(),
                    mask.sym_sizes(), mask.sym_strides(), mask.sym_storage_offset());
  }

  std::deque<Entry> entries_;
};

/// With only one possible value, it would be simplified away before it is taken.
std::shared_ptr<Symbol> countUpTo(const Size& most) {
  return std::make_shared<Count>(Bounds{0, std::max(most.bounds().high, 1.0L)});
}

void recordCounted(const OperatorHandle& op, Arguments arguments, Results& results,
                   const std::shared_ptr<Symbol>& count,
                   c10::function_ref<Results(const Size&)> make_results, bool is_new = true) {
  std::vector<Tensor> tensors;
  SymbolicCall call(op, arguments, tensors);
  results = make_results(Size(count));
  postpone(std::move(call), tensors, results, is_new ? Symbols{count} : Symbols());
}

Tensor lazyList(const Size& length, at::ScalarType type) {
  return makeLazyTensor(Shape::dense({length}), type);
}

const Tensor& plainOperand(const c10::IValue& argument) {
  require(isPlainOnDevice(argument.toTensor()) && !isWideUnsigned(typeOf(argument.toTensor())));
  return argument.toTensor();
}

void lazyNonzero(const OperatorHandle& op, Arguments arguments, Results& results) {
  const Tensor& mask = plainOperand(arguments[0]);
  require(mask.dim() > 0 && toSize(mask.sym_numel()) != 0);
  RecentMasks::closeSegmentFor(mask);
  RecentMasks& recent = RecentMasks::ofThisThread();
  const std::shared_ptr<Symbol> known = recent.find(mask);

  const std::shared_ptr<Symbol> count = known ? known : countUpTo(toSize(mask.sym_numel()));
  recordCounted(
      op, arguments, results, count,
      [&](const Size& rows) -> Results {
        return {
            makeTensorOrLazy(Shape::dense({rows.simplified(), mask.dim()}, Ints{1, 0}), at::kLong)};
      },
      !known);
  if (!known) recent.add(mask, count);
}

bool isDeviceMask(const c10::IValue& index) {
  return isMask(index) && isOnDevice(index.toTensor());
}

bool hasDeviceMask(Arguments arguments) {
  return std::ranges::any_of(arguments[1].toListRef(), isDeviceMask);
}

void lazyIndex(const OperatorHandle& op, Arguments arguments, Results& results) {
  if (!hasDeviceMask(arguments)) {
    recordByProbing(op, arguments, results);
    return;
  }
  const Tensor& self = plainOperand(arguments[0]);
  c10::List<std::optional<Tensor>> indices;
  for (const c10::IValue& index : arguments[1].toListRef()) {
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
  results = {at::index(self, indices)};
}

void lazyMaskedSelect(const OperatorHandle& /*op*/, Arguments arguments, Results& results) {
  Tensor self = plainOperand(arguments[0]);
  Tensor mask = plainOperand(arguments[1]);
  require(mask.scalar_type() == at::kBool && self.dim() + mask.dim() > 0);
  if (toSizes(self.sym_sizes()) != toSizes(mask.sym_sizes())) {
    mask = mask.logical_or(self.new_zeros_symint(self.sym_sizes(), at::kBool));
    self = self.expand_symint(mask.sym_sizes());
  }
  results = {self.index(c10::List<std::optional<Tensor>>({mask}))};
}

/// It needs no sizes, and what is wrong with them comes to light when it runs.
void lazyWrite(const OperatorHandle& op, Arguments arguments, Results& results) {
  std::vector<Tensor> tensors;
  SymbolicCall call(op, arguments, tensors);
  postpone(std::move(call), tensors, {});
  results = {tensors[0]};
}

void lazyUnique(const OperatorHandle& op, Arguments arguments, Results& results) {
  const Tensor& self = plainOperand(arguments[0]);
  const bool has_counts = arguments.size() == 4;
  const bool gives_counts = has_counts && arguments[3].toBool();
  require(self.dim() > 0 && self.scalar_type() != at::kBool && toSize(self.sym_numel()) != 0);
  recordCounted(
      op, arguments, results, countUpTo(toSize(self.sym_numel())), [&](const Size& count) {
        const auto none = [] { return makeTensor({0}, {1}, at::kLong); };
        Results made{lazyList(count, self.scalar_type()),
                     arguments[2].toBool() || gives_counts
                         ? makeTensorOrLazy(Shape::dense(toSizes(self.sym_sizes())), at::kLong)
                         : none()};
        if (has_counts) made.push_back(gives_counts ? lazyList(count, at::kLong) : none());
        return made;
      });
}

void lazyBincount(const OperatorHandle& op, Arguments arguments, Results& results) {
  const Tensor& self = plainOperand(arguments[0]);
  const std::optional<Tensor> weights = arguments[1].toOptional<Tensor>();
  require(self.dim() == 1 && at::isIntegralType(self.scalar_type(), false) &&
          arguments[2].isInt() && arguments[2].toInt() >= 0 && toSize(self.sym_numel()) != 0);
  const at::ScalarType type = !weights || !weights->defined()        ? at::kLong
                              : weights->scalar_type() == at::kFloat ? at::kFloat
                                                                     : at::kDouble;
  const auto count = std::make_shared<Count>(
      Bounds{static_cast<long double>(arguments[2].toInt()), Size::kMaxCount});
  recordCounted(op, arguments, results, count,
                [&](const Size& bins) -> Results { return {lazyList(bins, type)}; });
}

void lazyRepeat(const OperatorHandle& op, Arguments arguments, Results& results) {
  const Tensor& repeats = plainOperand(arguments[0]);
  require(repeats.dim() == 1 &&
          (repeats.scalar_type() == at::kLong || repeats.scalar_type() == at::kInt));
  if (!arguments[1].isNone()) {
    recordByProbing(op, arguments, results);
    return;
  }
  recordCounted(
      op, arguments, results, countUpTo(Size::kMaxCount),
      [&](const Size& total) -> Results { return {lazyList(total, repeats.scalar_type())}; });
}

void lazyCoalesce(const OperatorHandle& op, Arguments arguments, Results& results) {
  const Tensor& indices = plainOperand(arguments[0]);
  const Tensor& values = plainOperand(arguments[1]);
  std::vector<Size> sizes = toSizes(values.sym_sizes());
  recordCounted(op, arguments, results, countUpTo(sizes[0]), [&](const Size& count) -> Results {
    sizes[0] = count;
    return {makeLazyTensor(Shape::dense({toSize(indices.sym_size(0)), count}), at::kLong),
            makeLazyTensor(Shape::dense(sizes), values.scalar_type())};
  });
}

bool startsOnDevice(Arguments arguments) { return isOnDevice(arguments[0].toTensor()); }

}  // namespace

void addCountingRules(Rules& rules) {
  rules["nonzero"] = {lazyNonzero, startsOnDevice};
  rules["masked_select"] = {lazyMaskedSelect, startsOnDevice};
  rules["index.Tensor"] = {lazyIndex, hasDeviceMask};
  rules["_index_put_impl_"] = {lazyWrite, [](Arguments arguments) {
                                 return hasDeviceMask(arguments) && putsThroughMask(arguments);
                               }};
  rules["masked_scatter_"] = {lazyWrite, startsOnDevice};
  rules["_unique"] = rules["_unique2"] = {lazyUnique, startsOnDevice};
  rules["bincount"] = {lazyBincount, startsOnDevice};
  rules["repeat_interleave.Tensor"] = {lazyRepeat, [](Arguments arguments) {
                                         return startsOnDevice(arguments) && arguments[1].isNone();
                                       }};
  rules["coalesced"] = {lazyCoalesce, startsOnDevice};
}

}  // namespace weft::aten
