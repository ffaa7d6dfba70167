#include "torch/device/storage.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CachingDeviceAllocator.h>

#include "torch/device/device.h"
#include "torch/device/memory_accounts.h"
#include "torch/device/selection.h"
#include "torch/library/allocator.h"

namespace weft::aten {
namespace {

/// Indexed by DType.
constexpr std::array kScalarTypes{at::kBool,     at::kByte,          at::kUInt16,      at::kUInt32,
                                  at::kUInt64,   at::kChar,          at::kShort,       at::kInt,
                                  at::kLong,     at::kFloat8_e4m3fn, at::kFloat8_e5m2, at::kHalf,
                                  at::kBFloat16, at::kFloat,         at::kDouble};

/// An address is this bit, far above any that a process can map, then a storage's id, and then an
/// offset within it.
constexpr uint64_t kAddressTag = uint64_t{1} << 62U;
constexpr unsigned kOffsetBits = 38;
constexpr uint64_t kMaxBytes = uint64_t{1} << kOffsetBits;
constexpr uint64_t kMaxStorages = kAddressTag / kMaxBytes;

void destroyStorage(void* storage) { tracer().destroy(static_cast<Storage*>(storage)); }

/// Null unless one starts there.
Storage* storageAt(const void* address) {
  const uint64_t place = reinterpret_cast<uint64_t>(address) - kAddressTag;
  return place < kAddressTag && place % kMaxBytes == 0
             ? tracer().find(static_cast<uint32_t>(place / kMaxBytes))
             : nullptr;
}

class Allocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    TORCH_CHECK_WITH(OutOfMemoryError, bytes <= kMaxBytes, "weft cannot allocate ", bytes,
                     " bytes: the most for one tensor is 256 GiB");
    openDevice();
    Storage* storage = tracer().create(static_cast<int64_t>(bytes));
    const uint64_t address = bytes == 0 ? 0 : kAddressTag + (storage->id() * kMaxBytes);
    c10::DataPtr pointer(reinterpret_cast<void*>(address), storage, destroyStorage, device());
    TORCH_CHECK_WITH(OutOfMemoryError, storage->id() < kMaxStorages, "weft cannot hold more than ",
                     kMaxStorages, " storages at once");
    return pointer;
  }

  void copy_data(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const override {
    TORCH_CHECK(false, "a weft storage cannot be copied through its address");
  }

  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t pool) override {
    if (!isLibraryOnHost() && !backend().target->openDevices().empty())
      backend().sharedAllocator()->emptyCache(pool);
    HostPool::instance().emptyCache();
    ReusingHostCopies::emptyCache();
  }
  void recordStream(const c10::DataPtr& /*data*/, c10::Stream /*stream*/) override {}

  void resetAccumulatedStats(c10::DeviceIndex index) override {
    resetAccumulatedMemoryStats(index);
  }
  void resetPeakStats(c10::DeviceIndex index) override { resetPeakMemoryStats(index); }
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(c10::DeviceIndex index) override {
    return memoryStats(index);
  }
  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    return freeAndTotalMemory(index);
  }
};

at::Tensor emptyImpl(c10::Storage storage, caffe2::TypeMeta type) {
  const c10::DispatchKeySet key = denseKeyOf(storage.device_type());
  return at::detail::make_tensor<c10::TensorImpl>(std::move(storage), key, type);
}

}  // namespace

c10::Allocator& allocator() {
  static auto* allocator = new Allocator();
  return *allocator;
}

c10::Device deviceOfAddress(const void* address) {
  const Storage* found = storageAt(address);
  if (found == nullptr) return device();
  return {kDeviceType, static_cast<c10::DeviceIndex>(found->device())};
}

Storage& storageOf(const c10::Storage& storage) {
  if (auto* own = storage.data_ptr().cast_context<Storage>(destroyStorage)) return *own;
  // Pickle reads and writes a storage through a tensor that is made from its address.
  Storage* found = storageAt(storage.data());
  TORCH_CHECK(found != nullptr && std::cmp_equal(found->bytes(), storage.nbytes()),
              "this storage was not allocated by weft, or is a slice of one");
  return *found;
}

Storage& storageOf(const at::Tensor& tensor) {
  Storage& storage = storageOf(tensor.storage());
  if (tensor.is_contiguous() &&
      (tensor.storage_offset() + tensor.numel()) * tensor.element_size() <= storage.bytes()) {
    return storage;
  }
  const size_t needed = at::detail::computeStorageNbytes(
      tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
  TORCH_CHECK(std::cmp_less_equal(needed, storage.bytes()), "a tensor of size ", tensor.sizes(),
              " needs ", needed, " bytes, but its storage has been resized to ", storage.bytes());
  return storage;
}

c10::Storage makeStorage(int64_t bytes) {
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes), allocator().allocate(bytes),
          &allocator(), /*resizable=*/true};
}

void resizeStorage(const c10::Storage& storage, int64_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  Storage& old = storageOf(storage);
  if (bytes == old.bytes()) return;
  const OnDevice on_device(old.device());
  c10::DataPtr fresh = allocator().allocate(bytes);
  const std::array kept{std::min(bytes, old.bytes())};
  if (kept[0] > 0 && old.hasValue()) {
    const Recording recorder(tracer());
    const std::array<int64_t, 1> unit{1};
    recorder->write(*static_cast<Storage*>(fresh.get_context()), kept, unit, 0,
                    recorder->read(old, DType::U8, kept, unit, 0));
  }
  storage.set_data_ptr_noswap(std::move(fresh));
  storage.set_nbytes(bytes);
}

at::Tensor makeTensor(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type) {
  const size_t bytes = at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(type));
  at::Tensor tensor =
      emptyImpl(makeStorage(static_cast<int64_t>(bytes)), c10::scalarTypeToTypeMeta(type));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return tensor;
}

at::Tensor tensorOn(c10::Storage storage, const at::Tensor& like) {
  at::Tensor tensor = emptyImpl(std::move(storage), like.dtype());
  c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
  if (like.is_conj()) impl._set_conj(true);
  if (like.is_neg()) impl._set_neg(true);
  if (like.unsafeGetTensorImpl()->is_wrapped_number()) impl.set_wrapped_number(true);
  return tensor;
}

std::optional<DType> elementType(at::ScalarType type) {
  if (type == at::kFloat) return DType::F32;
  const auto* found = std::ranges::find(kScalarTypes, type);
  if (found == kScalarTypes.end() || c10::isFloat8Type(type)) return std::nullopt;
  return static_cast<DType>(found - kScalarTypes.begin());
}

at::ScalarType scalarType(DType type) { return kScalarTypes[static_cast<size_t>(type)]; }

DType carrierType(at::ScalarType type) {
  if (const std::optional<DType> own = elementType(type)) return *own;
  switch (c10::elementSize(type)) {
    case 1: return DType::U8;
    case 2: return DType::U16;
    case 4: return DType::U32;
    default: return DType::U64;
  }
}

}  // namespace weft::aten
