#include "torch/lazy/lazy_tensor.h"

#include <numeric>

#include "torch/device/device.h"
#include "torch/device/selection.h"
#include "torch/dispatch/call_device.h"
#include "torch/dispatch/lowering.h"
#include "torch/lazy/count.h"
#include "torch/lazy/size_node.h"

namespace weft::aten {
namespace {

/// The length of a size's text. Slices of slices would otherwise double it each time.
constexpr size_t kMaxFormulaLength = 2000;

/// The deleter of a box.
struct BoxContents {
  void operator()(const std::byte* box) const { delete[] box; }

  Memory memory;
  int64_t bytes;
};

class Unboxing final : public LibraryCall {
 public:
  explicit Unboxing(int64_t bytes) : bytes_(bytes) {}

  void run(std::span<const Memory> arguments, std::span<Memory> results) override {
    results[0] = BoxedStorage::unbox(arguments[0], bytes_);
  }

 private:
  int64_t bytes_;
};

void giveSize(BoxedStorage& storage, c10::DataPtr sized, int64_t bytes) {
  storage.set_data_ptr_noswap(std::move(sized));
  storage.set_nbytes(bytes);
  storage.is_boxed = false;
}

void recordUnboxing(BoxedStorage& storage, int64_t bytes, DType type, Recorder& recorder) {
  c10::DataPtr sized = allocator().allocate(bytes);
  if (bytes > 0) {
    const std::array box{recorder.contents(storage.onDevice(), DType::U8).id()};
    const NodeId call =
        recorder.call({}, std::make_unique<Unboxing>(bytes), box, /*may_fail=*/false);
    recorder.assign(
        *static_cast<Storage*>(sized.get_context()),
        recorder.result(call, type, Ints{bytes / byteSize(type)}, /*preallocated=*/false));
  }
  giveSize(storage, std::move(sized), bytes);
}

void requireShortFormulas(const Shape& shape) {
  for (const Size& size : shape.sizes) require(size.text().size() <= kMaxFormulaLength);
  require(shape.offset.text().size() <= kMaxFormulaLength);
}

Layout inNumbers(const Shape& shape, c10::function_ref<int64_t(const Size&)> number_of) {
  Layout layout{{}, {}, number_of(shape.offset)};
  for (const Size& size : shape.sizes) layout.sizes.push_back(number_of(size));
  for (const Size& stride : shape.strides) layout.strides.push_back(number_of(stride));
  return layout;
}

class LazyTensorImpl final : public c10::TensorImpl {
 public:
  template <typename... Arguments>
  explicit LazyTensorImpl(Shape shape, Arguments&&... arguments)
      : TensorImpl(std::forward<Arguments>(arguments)...), shape_(std::move(shape)) {
    set_sizes_contiguous(Ints(shape_.sizes.size(), 1));
    for (const Size& size : shape_.sizes) sym_sizes_.push_back(toSymInt(size));
    for (const Size& stride : shape_.strides) sym_strides_.push_back(toSymInt(stride));
    has_symbolic_sizes_strides_ = true;
    set_custom_sizes_strides(SizesStridesPolicy::CustomSizes);
  }

  static LazyTensorImpl* of(const at::Tensor& tensor) {
    c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
    auto* own =
        typeid(*impl) == typeid(LazyTensorImpl) ? static_cast<LazyTensorImpl*>(impl) : nullptr;
    return own != nullptr && own->is_lazy_ ? own : nullptr;
  }

  const Shape& shape() const { return shape_; }
  BoxedStorage* boxedStorage() const {
    auto* boxed = dynamic_cast<BoxedStorage*>(storage_.unsafeGetStorageImpl());
    return boxed != nullptr && boxed->is_boxed ? boxed : nullptr;
  }

  /// Settles it if that needs no wait.
  bool staysLazy() const {
    const auto is_known = [](const Size& size) { return size.known().has_value(); };
    const BoxedStorage* boxed = boxedStorage();
    if (is_lazy_ && std::ranges::all_of(shape_.sizes, is_known) &&
        std::ranges::all_of(shape_.strides, is_known) && is_known(shape_.offset) &&
        (boxed == nullptr || is_known(boxed->bytes))) {
      settled();
    }
    return is_lazy_;
  }

  const TensorImpl& settled() const {
    // Settling changes nothing that a program could have seen.
    if (is_lazy_) const_cast<LazyTensorImpl*>(this)->settleNow();
    return *this;
  }

  const c10::Storage& storage() const override { return settled().TensorImpl::storage(); }
  at::IntArrayRef sizes_custom() const override { return settled().sizes(); }
  at::IntArrayRef strides_custom() const override { return settled().strides(); }
  int64_t storage_offset_custom() const override { return settled().storage_offset(); }
  int64_t numel_custom() const override { return resolve(shape_.elementCount()); }
  int64_t size_custom(int64_t dim) const override {
    return resolve(shape_.sizes[c10::maybe_wrap_dim(dim, shape_.rank(), /*wrap_scalar=*/false)]);
  }
  int64_t dim_custom() const override { return shape_.rank(); }

  c10::SymIntArrayRef sym_sizes_custom() const override {
    return staysLazy() ? c10::SymIntArrayRef(sym_sizes_) : sym_sizes();
  }
  c10::SymIntArrayRef sym_strides_custom() const override {
    return staysLazy() ? c10::SymIntArrayRef(sym_strides_) : sym_strides();
  }
  c10::SymInt sym_numel_custom() const override { return toSymInt(shape_.elementCount()); }
  c10::SymInt sym_storage_offset_custom() const override { return toSymInt(shape_.offset); }

  c10::SymBool sym_is_contiguous_custom(at::MemoryFormat format) const override {
    if (format == at::MemoryFormat::Contiguous) return toSymBool(shape_.isContiguous());
    return mayHaveChannels() && settled().is_contiguous(format);
  }
  bool is_strides_like_custom(at::MemoryFormat format) const override {
    return mayHaveChannels() && settled().is_strides_like(format);
  }
  /// "No" is always safe. After "yes", autograd would ask for the storage, to add in place.
  c10::SymBool sym_is_non_overlapping_and_dense_custom() const override { return false; }

  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(const c10::VariableVersion& version,
                                                         bool may_change) const override {
    if (!is_lazy_) return TensorImpl::shallow_copy_and_detach(version, may_change);
    auto copy = c10::make_intrusive<LazyTensorImpl>(shape_, VIEW, c10::Storage(storage_), key_set_,
                                                    data_type_);
    copy_tensor_metadata(this, copy.get(), version, may_change);
    copy->set_custom_sizes_strides(SizesStridesPolicy::CustomSizes);
    return copy;
  }
  c10::intrusive_ptr<TensorImpl> shallow_copy_and_detach(c10::VariableVersion&& version,
                                                         bool may_change) const override {
    const c10::VariableVersion own = std::move(version);
    return shallow_copy_and_detach(own, may_change);
  }

 private:
  bool mayHaveChannels() const { return shape_.rank() == 4 || shape_.rank() == 5; }

  void settleNow() {
    Layout layout = shape_.resolved();
    // As in eager, an empty dimension does not make the strides around it zero.
    for (size_t d = 0; d < layout.rank(); ++d) {
      if (shape_.strides[d] != 0) layout.strides[d] = std::max<int64_t>(layout.strides[d], 1);
    }
    BoxedStorage* boxed = boxedStorage();
    const int64_t bytes = boxed == nullptr ? 0 : resolve(boxed->bytes);

    const OnDevice on_device(storage_.device().index());
    const Recording recorder(tracer());
    if (!is_lazy_) return;
    if (boxed != nullptr && boxed->is_boxed)
      recordUnboxing(*boxed, bytes, carrierType(data_type_.toScalarType()), *recorder);
    has_symbolic_sizes_strides_ = false;
    set_custom_sizes_strides(SizesStridesPolicy::Default);
    // Only a check that failed can have left a number negative.
    for (int64_t& size : layout.sizes) size = std::max<int64_t>(size, 0);
    set_sizes_and_strides(layout.sizes, layout.strides, std::max<int64_t>(layout.offset, 0));
    is_lazy_ = false;
  }

  Shape shape_;
  /// PyTorch may still refer to these once it has settled.
  std::vector<c10::SymInt> sym_sizes_;
  std::vector<c10::SymInt> sym_strides_;
  std::atomic<bool> is_lazy_ = true;
};

}  // namespace

Shape Shape::dense(std::vector<Size> sizes, IntSpan order) {
  std::vector<Size> strides(sizes.size());
  Size step = 1;
  for (size_t i = sizes.size(); i-- > 0;) {
    const size_t dim = order.empty() ? i : order[i];
    strides[dim] = step;
    if (sizes[dim] != 0) step = step * sizes[dim];
  }
  return {std::move(sizes), std::move(strides), 0};
}

Size Shape::elementCount() const {
  return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies());
}

Condition Shape::isContiguous() const {
  const Shape expected = dense(sizes);
  Condition matches(true);
  for (size_t d = 0; d < sizes.size(); ++d) {
    matches = matches &
              (Condition::equal(strides[d], expected.strides[d]) | Condition::equal(sizes[d], 1));
  }
  return matches | Condition::equal(elementCount(), 0);
}

Ints Shape::memoryOrder() const {
  constexpr int64_t kLarge = 1000;
  const Ints steps = evaluate([](Symbol& /*any*/) { return kLarge; }).strides;
  Ints order(steps.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int64_t dim) { return steps[dim]; });
  return order;
}

Layout Shape::evaluate(const Valuation& valuation) const {
  return inNumbers(*this, [&](const Size& size) { return size.evaluate(valuation); });
}

Layout Shape::resolved() const {
  return inNumbers(*this, [](const Size& size) { return resolve(size); });
}

void Shape::collectSymbols(Symbols& symbols) const {
  for (const Size& size : sizes) size.collectSymbols(symbols);
  for (const Size& stride : strides) stride.collectSymbols(symbols);
  offset.collectSymbols(symbols);
}

BoxedStorage::BoxedStorage(Size bytes)
    : StorageImpl(use_byte_size_t(), kBoxBytes, aten::allocator().allocate(kBoxBytes),
                  &aten::allocator(), /*resizable=*/true),
      bytes(std::move(bytes)) {}

BoxedStorage* BoxedStorage::of(const at::Tensor& tensor) {
  const LazyTensorImpl* lazy = LazyTensorImpl::of(tensor);
  return lazy == nullptr ? nullptr : lazy->boxedStorage();
}

Storage& BoxedStorage::onDevice() const { return *static_cast<Storage*>(data_ptr().get_context()); }

Memory BoxedStorage::box(Memory contents, int64_t bytes) {
  return {new std::byte[kBoxBytes](), BoxContents{std::move(contents), bytes}};
}

Memory BoxedStorage::unbox(const Memory& box, int64_t bytes) {
  const auto* contents = std::get_deleter<BoxContents>(box);
  return contents != nullptr && contents->bytes == bytes ? contents->memory
                                                         : deviceMemory().allocateZeros(bytes);
}

Shape shapeOf(const at::Tensor& tensor) {
  return {toSizes(tensor.sym_sizes()), toSizes(tensor.sym_strides()),
          toSize(tensor.sym_storage_offset())};
}

at::Tensor makeTensorOrLazy(Shape shape, at::ScalarType type) {
  Symbols symbols;
  shape.collectSymbols(symbols);
  if (symbols.empty()) {
    const Layout layout = shape.resolved();
    return makeTensor(layout.sizes, layout.strides, type);
  }
  requireShortFormulas(shape);
  c10::Storage storage(c10::make_intrusive<BoxedStorage>(
      shape.elementCount() * static_cast<int64_t>(c10::elementSize(type))));
  return at::detail::make_tensor<LazyTensorImpl>(std::move(shape), std::move(storage),
                                                 c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                                 c10::scalarTypeToTypeMeta(type));
}

at::Tensor lazyView(const at::Tensor& base, Shape shape) {
  requireShortFormulas(shape);
  return at::detail::make_tensor<LazyTensorImpl>(
      std::move(shape), c10::TensorImpl::VIEW,
      c10::Storage(base.unsafeGetTensorImpl()->unsafe_storage()), base.key_set(), base.dtype());
}

bool isLazy(const at::Tensor& tensor) {
  const LazyTensorImpl* lazy = LazyTensorImpl::of(tensor);
  return lazy != nullptr && lazy->staysLazy();
}

bool hadSymbols(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return typeid(impl) == typeid(LazyTensorImpl);
}

bool settleOnceFlushed(const at::Tensor& tensor) {
  BoxedStorage* boxed = BoxedStorage::of(tensor);
  if (boxed == nullptr) return true;
  const OnDevice on_device = onDeviceOf(tensor);
  const Memory box = waiter().fetchOnceFlushed(boxed->onDevice());
  if (!box) return false;
  Symbols counts;
  boxed->bytes.collectSymbols(counts);
  for (const std::shared_ptr<Symbol>& count : counts) {
    const Memory cell = waiter().fetchOnceFlushed(Count::cellOf(*count));
    if (!cell) return false;
    count->setValue(deviceMemory().numberIn(cell));
  }
  const int64_t bytes = resolve(boxed->bytes);
  giveSize(*boxed, allocator().allocate(bytes), bytes);
  if (bytes > 0)
    Recording(tracer())->assign(boxed->onDevice(), BoxedStorage::unbox(box, bytes), DType::U8);
  settle(tensor);
  return true;
}

void settle(const at::Tensor& tensor) {
  if (const LazyTensorImpl* lazy = LazyTensorImpl::of(tensor)) lazy->settled();
}

}  // namespace weft::aten
