#include "torch/lazy/possible_aliases.h"

#include <ranges>
#include <set>

#include "torch/device/device.h"
#include "torch/dispatch/call_device.h"
#include "torch/lazy/count.h"
#include "torch/lazy/postpone.h"
#include "torch/lazy/rules.h"
#include "torch/lazy/size_node.h"
#include "torch/library/mirror.h"
#include "torch/ops/copies.h"
#include "torch/sparse/parts.h"

namespace weft::aten {
namespace {

using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

bool isSame(const WeakTensor& weak, const Tensor& tensor) {
  return weak._unsafe_get_target() == tensor.unsafeGetTensorImpl();
}

/// Unlike `storage()`, it does not wait.
const c10::Storage& storageUnder(const Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage();
}

/// The tensor that holds a view's place in autograd's graph.
Tensor rootOf(const Tensor& tensor) { return tensor.is_view() ? Tensor(tensor._base()) : tensor; }

/// A list that any thread may use, from which entries go once they have expired.
template <typename Entry>
class Registry {
 public:
  using Entries = std::vector<std::shared_ptr<const Entry>>;

  /// Never destroyed, because tensors may outlive static destructors.
  static Registry& instance() {
    static auto* registry = new Registry();
    return *registry;
  }

  bool isEmpty() const { return is_empty_; }

  void add(Entry entry) {
    find([](const Entry& /*any*/) { return false; });
    const std::scoped_lock lock(mutex_);
    entries_.push_back(std::make_shared<const Entry>(std::move(entry)));
    is_empty_ = false;
  }

  Entries find(c10::function_ref<bool(const Entry&)> matches) {
    Entries found;
    if (is_empty_) return found;
    // These outlive the lock, since freeing a storage takes others.
    Entries expired;
    const std::scoped_lock lock(mutex_);
    for (std::shared_ptr<const Entry>& entry : entries_) {
      if (entry->hasExpired()) {
        expired.push_back(std::move(entry));
      } else if (matches(*entry)) {
        found.push_back(entry);
      }
    }
    std::erase(entries_, nullptr);
    is_empty_ = entries_.empty();
    return found;
  }

 private:
  std::mutex mutex_;
  Entries entries_;
  std::atomic<bool> is_empty_ = true;
};

/// Elements of two storages that are one and the same in eager, if a condition holds.
struct Link {
  struct Side {
    Side(const Tensor& tensor, Shape shape)
        : storage(storageUnder(tensor).getWeakStorageImpl()),
          root(rootOf(tensor).getIntrusivePtr()),
          shape(std::move(shape)) {}

    bool isOn(const Tensor& tensor) const {
      return storage._unsafe_get_target() == storageUnder(tensor).unsafeGetStorageImpl();
    }

    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    WeakTensor root;
    Shape shape;
  };

  bool hasExpired() const { return base.storage.expired() || copy.storage.expired(); }
  /// The side that `written` is on, and the other.
  std::pair<const Side&, const Side&> from(const Tensor& written) const {
    if (base.isOn(written)) return {base, copy};
    return {copy, base};
  }

  Condition holds;
  Side base;
  Side copy;
  caffe2::TypeMeta type;
  /// The base's storage, if writes have to pass through it to other links.
  c10::Storage held_base;
};

/// A COO tensor and its coalesced copy, which are one object in eager if a condition holds.
struct CoalescedPair {
  bool hasExpired() const { return original.expired() || copy.expired(); }

  Condition holds;
  WeakTensor original;
  WeakTensor copy;
};

/// See `coalescedBelow`.
struct CoalescedLimit {
  bool hasExpired() const { return tensor.expired(); }

  WeakTensor tensor;
  int64_t count;
};

/// The links and pairs that a write has been passed over, which must not bring it back.
using Visited = std::set<const void*>;

Registry<Link>::Entries linksOf(const Tensor& tensor) {
  return Registry<Link>::instance().find(
      [&](const Link& link) { return link.base.isOn(tensor) || link.copy.isOn(tensor); });
}

void addLink(const Condition& holds, const Tensor& base, Shape in_base, const Tensor& copy,
             Shape in_copy) {
  if ((!holds).isKnownToHold()) return;
  Registry<Link>::instance().add({holds,
                                  {base, std::move(in_base)},
                                  {copy, std::move(in_copy)},
                                  base.dtype(),
                                  hasPossibleAlias(base) ? storageUnder(base) : c10::Storage()});
}

/// Undefined if the storage is gone.
Tensor elementsOf(const Link::Side& side, caffe2::TypeMeta type) {
  c10::Storage storage(side.storage.lock());
  if (!storage) return {};
  return lazyView(at::detail::make_tensor<c10::TensorImpl>(
                      std::move(storage), c10::DispatchKeySet(DispatchKey::PrivateUse1), type),
                  side.shape);
}

const OperatorHandle& copyOperator() {
  static const auto copy = c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy_", "");
  return copy;
}

void copyIf(const Condition& holds, const Tensor& target, const Tensor& source) {
  const OnDevice on_device = onDeviceOf(target);
  try {
    const auto no_results = [](const SymbolicCall& /*call*/) { return Results(); };
    postpone(copyOperator(), {target, source, false}, no_results, holds);
  } catch (const Declined&) {
    if (resolve(holds)) copyOnDevice(target, source, "aten::copy_");
  }
}

void passOnValues(const Tensor& written, Visited& visited) {
  for (const std::shared_ptr<const Link>& link : linksOf(written)) {
    if ((!link->holds).isKnownToHold() || !visited.insert(link.get()).second) continue;
    const auto [near, far] = link->from(written);
    const Tensor target = elementsOf(far, link->type);
    if (!target.defined()) continue;
    copyIf(link->holds, target, elementsOf(near, link->type));
    passOnValues(target, visited);
  }
}

/// An operator may have given the tensor other parts.
void passOnParts(const Tensor& written, Visited& visited) {
  const auto has_it = [&](const CoalescedPair& pair) {
    return isSame(pair.original, written) || isSame(pair.copy, written);
  };
  for (const std::shared_ptr<const CoalescedPair>& pair :
       Registry<CoalescedPair>::instance().find(has_it)) {
    if (!visited.insert(pair.get()).second) continue;
    const Tensor other((isSame(pair->copy, written) ? pair->original : pair->copy).lock());
    if (!other.defined() || !resolve(pair->holds)) continue;
    setParts(other, written, partsOf(written));
    passOnParts(other, visited);
  }
}

Tensor differentiableView(const Tensor& root, const Shape& shape) {
  const auto [sizes, strides, offset] = shape.resolved();
  return root.as_strided(sizes, strides, offset);
}

/// Autograd's graph cannot depend on a condition, so this waits for it.
void passOnHistory(const Tensor& written, Visited& visited) {
  const Tensor root = rootOf(written);
  for (const std::shared_ptr<const Link>& link : linksOf(written)) {
    if (!visited.insert(link.get()).second) continue;
    const auto [near, far] = link->from(written);
    const Tensor other(far.root.lock());
    if (!other.defined() || !isSame(near.root, root) || !resolve(link->holds)) continue;
    // Straight to autograd's kernel, or `writeWithHistory` would start afresh from there.
    Stack stack{differentiableView(other, far.shape), differentiableView(root, near.shape), false};
    copyOperator().callBoxedForDispatchKey(DispatchKey::Autograd, stack);
    if (other.requires_grad()) passOnHistory(other, visited);
  }
}

/// Whether there are elements, and they can be viewed with `sizes`. That takes a boundary between
/// the new dimensions wherever neighbouring old ones do not follow each other in memory.
Condition canBeViewed(const Shape& shape, const std::vector<Size>& sizes) {
  Condition viewable = Condition::atLeast(shape.elementCount(), 1);
  Size inside = 1;
  for (int64_t inner = shape.rank() - 1; inner > 0; --inner) {
    inside = inside * shape.sizes[inner];
    Condition needs_nothing = Condition::equal(shape.sizes[inner], 1);
    Size last = 1;
    for (size_t d = sizes.size(); d-- > 0;) {
      last = last * sizes[d];
      needs_nothing = needs_nothing | Condition::equal(last, inside);
    }
    // Dimensions of one element do not count.
    for (int64_t outer = inner - 1; outer >= 0; --outer) {
      const Condition is_unit = Condition::equal(shape.sizes[outer], 1);
      const Condition follows =
          Condition::equal(shape.strides[outer], shape.sizes[inner] * shape.strides[inner]);
      viewable = viewable & (needs_nothing | is_unit | follows);
      needs_nothing = needs_nothing | !is_unit;
    }
  }
  return viewable;
}

bool isLazyCopy(const Tensor& self, const Tensor& result) {
  return (hadSymbols(self) || hadSymbols(result)) && isPlainOnDevice(self) &&
         !storageUnder(self).is_alias_of(storageUnder(result));
}

/// Counts at which a shape has dimensions of one element, and some at which it has not.
Ints sampleCounts(const Shape& shape) {
  constexpr int64_t kLargestTried = int64_t{1} << 20;
  Ints counts{1, 2, 3};
  for (const Size& size : shape.sizes) {
    const auto is_empty = [&](int64_t count) {
      return size.evaluate([&](Symbol& /*any*/) { return count; }) < 1;
    };
    const int64_t first =
        *std::ranges::partition_point(std::views::iota(int64_t{1}, kLargestTried), is_empty);
    if (std::ranges::count(counts, first) == 0) counts.push_back(first);
  }
  return counts;
}

/// Whether eager's result could be an alias that is not contiguous. A copy cannot stand in for
/// that, since a second `reshape` would treat it in another way.
bool mayBeStridedAlias(const Shape& base, const Condition& is_alias) {
  constexpr size_t kMaxSymbols = 3;
  const Condition is_strided = is_alias & !base.isContiguous();
  if (const std::optional<bool> known = is_strided.known()) return *known;
  Symbols symbols;
  is_strided.collectSymbols(symbols);
  if (symbols.size() > kMaxSymbols) return true;
  const Ints counts = sampleCounts(base);
  const Ints places = rowMajorStrides(Ints(symbols.size(), std::ssize(counts)));
  for (int64_t trial = 0; trial < places[0] * std::ssize(counts); ++trial) {
    const auto valuation = [&](Symbol& symbol) {
      const auto found = std::ranges::find(symbols, &symbol, &std::shared_ptr<Symbol>::get);
      return found == symbols.end()
                 ? 1
                 : counts[trial / places[found - symbols.begin()] % std::ssize(counts)];
    };
    if (is_strided.evaluate(valuation)) return true;
  }
  return false;
}

/// It waits for the sizes only if they may make a difference.
bool isStridedAliasInEager(const Tensor& self, const Tensor& result) {
  if (!isLazyCopy(self, result)) return false;
  const Shape base = shapeOf(self);
  const Condition is_alias = canBeViewed(base, shapeOf(result).sizes);
  return mayBeStridedAlias(base, is_alias) && resolve(is_alias);
}

void linkReshaped(const Tensor& self, const Tensor& result) {
  if (!isLazyCopy(self, result)) return;
  const Shape base = shapeOf(self);
  addLink(canBeViewed(base, shapeOf(result).sizes), self, base, result, Shape::dense(base.sizes));
}

void linkContiguous(const Tensor& self, const Tensor& result) {
  // A tensor is settled before it is given any other format.
  if (!isLazy(self) || !isLazyCopy(self, result)) return;
  const Shape base = shapeOf(self);
  addLink(canBeViewed(base, {base.elementCount()}) & base.isContiguous(), self, base, result,
          Shape::dense(base.sizes));
}

/// Eager counts a tensor with one entry as coalesced.
void linkCoalesced(const Tensor& self, const Tensor& result) {
  if (!self.is_sparse() || !isOnDevice(self) || self.unsafeGetTensorImpl()->is_python_dispatch())
    return;
  const std::vector<Tensor> parts = partsOf(self);
  if (!hadSymbols(parts[1])) return;
  const Size count = toSize(parts[1].sym_size(0));
  const Condition is_coalesced = !Condition::atLeast(count, coalescedBelow(self));
  if ((!is_coalesced).isKnownToHold()) return;
  Registry<CoalescedPair>::instance().add(
      {is_coalesced, WeakTensor(self.getIntrusivePtr()), WeakTensor(result.getIntrusivePtr())});

  const std::vector<Tensor> copies = partsOf(result);
  for (const auto& [part, entry_dim] : {std::pair(0, 1), std::pair(1, 0)}) {
    Shape in_base = shapeOf(parts[part]);
    Shape in_copy = shapeOf(copies[part]);
    in_base.sizes[entry_dim] = in_copy.sizes[entry_dim] = 1;
    addLink(is_coalesced & Condition::equal(count, 1), parts[part], std::move(in_base),
            copies[part], std::move(in_copy));
  }
}

/// Stands before a composite: at autograd's key, and for inference mode also at a later one.
template <void (*AddLink)(const Tensor& self, const Tensor& result)>
void copyAndLink(const OperatorHandle& op, Stack& stack, NextKernel composite) {
  const Arguments given = argumentsOn(stack, op);
  const c10::SmallVector<c10::IValue, 3> arguments(given.begin(), given.end());
  const Tensor& self = arguments[0].toTensor();
  composite();
  if (AddLink == linkReshaped && isStridedAliasInEager(self, stack.back().toTensor())) {
    settle(self);
    stack.pop_back();
    stack.insert(stack.end(), arguments.begin(), arguments.end());
    composite();
  }
  const Tensor& result = stack.back().toTensor();
  if (!result.is_same(self)) AddLink(self, result);
}

/// Stands before autograd's kernel for a write, which gives the target its history last of all.
void writeWithHistory(const OperatorHandle& op, Stack& stack, NextKernel autograd) {
  const std::vector<Tensor> targets = targetsToPassOn(op, stack);
  autograd();
  for (const Tensor& target : targets) {
    Visited visited;
    if (at::GradMode::is_enabled() && target.requires_grad() && !target.is_sparse())
      passOnHistory(target, visited);
  }
}

}  // namespace

void registerPossibleAliases() {
  const std::map<std::string, decltype(&writeWithHistory)> copiers{
      {"reshape", copyAndLink<linkReshaped>},
      {"flatten.using_ints", copyAndLink<linkReshaped>},
      {"contiguous", copyAndLink<linkContiguous>},
      {"coalesce", copyAndLink<linkCoalesced>}};
  for (const OperatorHandle& op : operatorsIn("aten")) {
    if (const auto copier = copiers.find(shortName(op)); copier != copiers.end()) {
      wrapKernel(DispatchKey::AutogradPrivateUse1, op, copier->second);
      wrapKernel(DispatchKey::BackendSelect, op, copier->second);
    } else if (op.schema().is_mutable() && op.hasKernelForDispatchKey(DispatchKey::Autograd) &&
               canBeIntercepted(op)) {
      wrapKernel(DispatchKey::AutogradPrivateUse1, op, writeWithHistory);
    }
  }
}

std::vector<Tensor> targetsToPassOn(const OperatorHandle& op, const Stack& stack) {
  std::vector<Tensor> targets;
  if (Registry<Link>::instance().isEmpty() && Registry<CoalescedPair>::instance().isEmpty())
    return targets;
  if (nestedDevice() != nullptr || op.hasTag(at::Tag::inplace_view)) return targets;
  const std::vector<c10::Argument>& arguments = op.schema().arguments();
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!isWritten(arguments[i])) continue;
    forEachTensor(torch::jit::peek(stack, i, arguments.size()), [&](const Tensor& tensor) {
      if (isOnDevice(tensor)) targets.push_back(tensor);
    });
  }
  return targets;
}

bool hasPossibleAlias(const Tensor& tensor) { return !linksOf(tensor).empty(); }

void passOnWrite(const Tensor& written) {
  Visited visited;
  if (!written.is_sparse()) {
    passOnValues(written, visited);
  } else if (!written.unsafeGetTensorImpl()->is_python_dispatch()) {
    for (const Tensor& part : partsOf(written)) passOnValues(part, visited);
    passOnParts(written, visited);
  }
}

int64_t coalescedBelow(const Tensor& sparse) {
  const auto declared = Registry<CoalescedLimit>::instance().find(
      [&](const CoalescedLimit& entry) { return isSame(entry.tensor, sparse); });
  return declared.empty() ? 2 : declared.back()->count;
}

void declareCoalescedBelow(const Tensor& sparse, int64_t count) {
  sparse._coalesced_(false);
  if (hadSymbols(partsOf(sparse)[1]))
    Registry<CoalescedLimit>::instance().add({WeakTensor(sparse.getIntrusivePtr()), count});
}

}  // namespace weft::aten
