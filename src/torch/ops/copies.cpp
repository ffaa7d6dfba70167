#include "torch/ops/copies.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/TensorIterator.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_to_copy_native.h>
#include <ATen/ops/is_nonzero_native.h>
#include <c10/util/ScopeExit.h>
#include <sys/mman.h>

#include "runtime/memory/resident.h"
#include "torch/device/device.h"
#include "torch/device/pinned_allocator.h"
#include "torch/device/selection.h"
#include "torch/dispatch/call_device.h"
#include "torch/dispatch/eager_reference.h"
#include "torch/lazy/lazy_tensor.h"
#include "torch/library/allocator.h"
#include "torch/library/call.h"
#include "torch/library/streams.h"
#include "torch/ops/composites.h"
#include "torch/sparse/parts.h"

namespace weft::aten {
namespace {

/// A tensor's layout in units of its carrier type. A complex128 takes two.
Layout carrierLayout(const Tensor& tensor) {
  Layout layout{tensor.sizes().vec(), tensor.strides().vec(), tensor.storage_offset()};
  const int64_t width = tensor.element_size() / byteSize(carrierType(tensor.scalar_type()));
  if (width == 1) return layout;
  layout.offset *= width;
  for (int64_t& stride : layout.strides) stride *= width;
  layout.sizes.push_back(width);
  layout.strides.push_back(1);
  return layout;
}

/// Kernels can widen these, and do nothing else with them.
std::optional<DType> float8Type(at::ScalarType type) {
  if (type == at::kFloat8_e4m3fn) return DType::F8E4M3;
  return type == at::kFloat8_e5m2 ? std::optional(DType::F8E5M2) : std::nullopt;
}

const c10::OperatorHandle& copyOperator() {
  static const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy_", "");
  return op;
}

void copyAtOnce(const Tensor& target, const Tensor& source) {
  torch::jit::Stack stack{target, source, false};
  callAtOnce(copyOperator(), &stack);
}

void copyWithReference(const Tensor& target, const Tensor& source, const char* name) {
  const torch::jit::Stack arguments{target, source, false};
  std::string origin = describeOrigin("aten::copy_");
  const Recording recorder(tracer(), name);
  ReferenceRecorder reference(copyOperator(), arguments, std::move(origin));
  write(target, read(source));
  reference.finish({});
}

void copyToLibrary(const Tensor& target, const Tensor& source, bool non_blocking) {
  if (isLibraryOnHost()) {
    target.copy_(source);
  } else if (source.device().type() == libraryTraits().device_type) {
    copyAcrossStreams(target, source, source.device());
  } else {
    // The driver has read memory that is not pinned by the time that it returns, and asking to
    // block would wait for all the GPU's work besides. `Tensor::is_pinned` would not do: it says no
    // until something has been pinned in weft's name.
    const OnDeviceStream on_stream;
    target.copy_(source, non_blocking || (source.is_cpu() && !isPinned(source.const_data_ptr())));
  }
}

/// Where the host cannot read the device's memory, it keeps a copy of what may be used as indices.
std::unique_ptr<KnownIntegers> keptOnHost(const Tensor& target, const Tensor& source) {
  constexpr int64_t kMaxKeptIntegers = int64_t{1} << 20;
  const DType type = carrierType(target.scalar_type());
  if (capabilities().shares_host_memory || !source.is_cpu() ||
      !at::isIntegralType(target.scalar_type(), true) || target.numel() > kMaxKeptIntegers) {
    return nullptr;
  }
  auto known = std::make_unique<KnownIntegers>(KnownIntegers{type});
  known->bytes.resize(target.nbytes());
  const Tensor copy = hostTensor(target);
  bindStorage(copy.storage(), Memory(Memory(), known->bytes.data()));
  copy.copy_(source);
  return known;
}

/// Whether its elements are one short run of bytes in the host's memory, which mean what they say.
/// Then a copy needs none of PyTorch's machinery, nor its threads, which take longer to wake.
bool isShortRun(const Tensor& tensor) {
  constexpr size_t kMaxBytes = size_t{1} << 20;
  return tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized() &&
         (tensor.is_cpu() ? tensor.has_storage() && tensor.storage().nbytes() > 0
                          : isOnDevice(tensor) && isLibraryOnHost()) &&
         tensor.is_contiguous() && tensor.numel() > 0 && tensor.nbytes() <= kMaxBytes &&
         !tensor.is_conj() && !tensor.is_neg() && !tensor._is_zerotensor();
}

bool areAlikeShortRuns(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && isShortRun(a) && isShortRun(b) && a.sizes() == b.sizes();
}

/// Overwrites a tensor that is all of its storage.
void uploadInto(const Tensor& target, const Tensor& source, bool non_blocking = false) {
  // CUDA's graphs read it again at each replay.
  if (tracer().isCapturing() && source.is_cpu() && isPinned(source.const_data_ptr())) {
    throw Uncapturable("it copies from pinned memory. Do that before each replay");
  }
  Storage& storage = storageOf(target);
  Memory memory = waiter().allocate(storage.bytes());
  if (source.is_cpu() && areAlikeShortRuns(target, source)) {
    std::memcpy(memory.get(), source.const_data_ptr(), target.nbytes());
  } else {
    copyToLibrary(libraryTensor(target, memory), source, non_blocking);
  }
  if (backend().target->capabilities.compiles_whole_graphs) {
    memory = deviceMemory().keep(std::move(memory), carrierType(target.scalar_type()),
                                 carrierLayout(target).sizesInMemory());
  }
  std::unique_ptr<KnownIntegers> known = keptOnHost(target, source);
  const Recording recorder(tracer());
  recorder->assign(storage, std::move(memory), carrierType(target.scalar_type()), std::move(known));
}

void copyIn(const Tensor& target, const Tensor& source, bool non_blocking) {
  if (target.is_non_overlapping_and_dense() && target.nbytes() == target.storage().nbytes()) {
    uploadInto(target, source, non_blocking);
    return;
  }
  const Tensor staged =
      makeTensor(source.sizes(), rowMajorStrides(source.sizes()), target.scalar_type());
  uploadInto(staged, source, non_blocking);
  copyOnDevice(target, staged, "aten::copy_");
}

Memory fetchStorage(const Tensor& tensor, const Reason& reason) {
  Memory memory = readable(waiter().fetch(storageOf(tensor), reason));
  if (!staysOnDevice(reason.cause)) metrics().add(Counter::HostReads);
  return memory;
}

Tensor fetch(const Tensor& tensor, const Reason& reason) {
  return libraryTensor(tensor, fetchStorage(tensor, reason));
}

void fetchShortRun(void* to, const Tensor& tensor, const Reason& reason) {
  const Memory memory = fetchStorage(tensor, reason);
  std::memcpy(to, memory.get() + (tensor.storage_offset() * tensor.element_size()),
              tensor.nbytes());
}

/// A large host tensor is usually fresh from the system, and faulting its pages in one by one costs
/// several times what the copy does.
void askForLargePages(const Tensor& target) {
  constexpr uintptr_t kLargePage = uintptr_t{2} << 20U;
  if (!target.is_cpu() || !target.is_non_overlapping_and_dense()) return;
  const auto begin = reinterpret_cast<uintptr_t>(target.const_data_ptr());
  const uintptr_t first = (begin + kLargePage - 1) / kLargePage * kLargePage;
  const uintptr_t end = (begin + target.nbytes()) / kLargePage * kLargePage;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
}

void copyOut(const Tensor& target, const Tensor& source) {
  if (target.is_cpu() && areAlikeShortRuns(target, source)) {
    fetchShortRun(target.mutable_data_ptr(), source, FlushCause::Read);
    return;
  }
  if (!isLibraryOnHost() && target.device().type() == libraryTraits().device_type) {
    copyAcrossStreams(target, fetch(source, FlushCause::CopyOnDevice), target.device());
    return;
  }
  const Tensor value = fetch(source, FlushCause::Read);
  askForLargePages(target);
  const OnDeviceStream on_stream;
  // A team of threads on this side would compete with the executor's, which is still spinning.
  if (!isLibraryOnHost() || target.numel() < at::internal::GRAIN_SIZE || !executor().isIdle()) {
    target.copy_(value);
    return;
  }
  waiter().runOnExecutor([&] {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    target.copy_(value);
  });
}

/// PyTorch orders a copy between GPUs with the current streams of both.
void copyBetweenDevices(const Tensor& target, const Tensor& source) {
  const OnDevice on_source = onDeviceOf(source);
  const Tensor value = fetch(source, FlushCause::CopyBetweenDevices);
  const OnDeviceStream on_stream;
  const OnDevice on_target = onDeviceOf(target);
  copyIn(target, value, /*non_blocking=*/false);
}

bool isSameView(const Tensor& a, const Tensor& b) {
  return a.is_alias_of(b) && a.storage_offset() == b.storage_offset() && a.sizes() == b.sizes() &&
         a.strides() == b.strides() && a.dtype() == b.dtype() && a.is_conj() == b.is_conj() &&
         a.is_neg() == b.is_neg();
}

Tensor& copy(Tensor& target, const Tensor& source, bool non_blocking) {
  if (target.is_meta()) return target;
  TORCH_CHECK_NOT_IMPLEMENTED(!source.is_meta(), "Cannot copy out of meta tensor; no data!");
  TORCH_CHECK(!target._is_zerotensor(), "ZeroTensors are immutable");
  if (source._is_zerotensor()) return target.zero_();
  // `x[i] += y` ends by copying `x[i]` onto itself.
  if (isSameView(target, source)) return target;
  if (!at::is_expandable_to(source.sizes(), target.sizes())) {
    TORCH_CHECK(false, "output with shape ", target.sizes(), " doesn't match the broadcast shape ",
                at::infer_size(target.sizes(), source.sizes()));
  }
  if (target.numel() == 0) return target;
  at::assert_no_internal_overlap(target);

  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const OnDevice on_device = onDeviceOf(isOnDevice(target) ? target : source);
  if (!isOnDevice(target)) {
    copyOut(target, source);
  } else if (!isOnDevice(source)) {
    copyIn(target, source, non_blocking);
  } else if (source.device() != target.device()) {
    copyBetweenDevices(target, source);
  } else {
    at::assert_no_partial_overlap(target, source);
    copyOnDevice(target, source, "aten::copy_");
    metrics().add(Counter::OpsRecorded);
    waiter().afterOperator();
  }
  return target;
}

thread_local FlushCause cause_of_item = FlushCause::ReadOfNumber;

Scalar item(const Tensor& tensor) {
  TORCH_CHECK(tensor.numel() > 0, "a Tensor with 0 elements cannot be converted to Scalar");
  const OnDevice on_device = onDeviceOf(tensor);
  if (tensor.numel() == 1 && isShortRun(tensor)) {
    const auto read = [&](auto number) {
      fetchShortRun(&number, tensor, cause_of_item);
      return number;
    };
    if (tensor.scalar_type() == at::kFloat) return read(float{});
    if (tensor.scalar_type() == at::kDouble) return read(double{});
    if (tensor.scalar_type() == at::kLong) return read(int64_t{});
    if (tensor.scalar_type() == at::kBool) return read(uint8_t{}) != 0;
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const Tensor value = fetch(tensor, cause_of_item);
  const OnDeviceStream on_stream;
  return value.as_strided({}, {}).item();
}

/// What `if tensor:` calls.
bool isNonzero(const Tensor& tensor) {
  cause_of_item = FlushCause::ReadOfCondition;
  const auto restore = c10::make_scope_exit([] { cause_of_item = FlushCause::ReadOfNumber; });
  return at::native::is_nonzero(tensor);
}

Tensor converted(const Tensor& self, std::optional<at::ScalarType> type,
                 std::optional<at::Layout> layout, std::optional<c10::Device> device,
                 std::optional<bool> pins, bool non_blocking,
                 std::optional<at::MemoryFormat> format) {
  const bool only_moves = device && type.value_or(self.scalar_type()) == self.scalar_type() &&
                          layout.value_or(at::kStrided) == at::kStrided && !pins.value_or(false) &&
                          !non_blocking &&
                          format.value_or(at::MemoryFormat::Preserve) == at::MemoryFormat::Preserve;
  if (only_moves && isLibraryOnHost() && isShortRun(self)) {
    if (self.is_cpu() && device->type() == kDeviceType) {
      const OnDevice on_device(checkedIndex(device->index()));
      Tensor copy = makeTensor(self.sizes(), self.strides(), self.scalar_type());
      uploadInto(copy, self);
      return copy;
    }
    if (!self.is_cpu() && device->is_cpu()) {
      Tensor copy = at::detail::empty_strided_cpu(self.sizes(), self.strides(), self.scalar_type());
      fetchShortRun(copy.mutable_data_ptr(), self, FlushCause::Read);
      return copy;
    }
  }
  std::optional<ReusingHostCopies> reusing;
  if (device && device->is_cpu()) reusing.emplace();
  return at::native::_to_copy(self, type, layout, device, pins, non_blocking, format);
}

/// Every clone is lazy here.
Tensor lazyClone(const Tensor& tensor) { return tensor.clone(); }

}  // namespace

void copyOnDevice(const Tensor& target, const Tensor& source, const char* name) {
  if (target.numel() == 0) return;
  const OnDevice on_device = onDeviceOf(target);
  const bool same_signs =
      target.is_conj() == source.is_conj() && target.is_neg() == source.is_neg();
  if (same_signs && !target.is_neg() && elementType(target.scalar_type()) &&
      elementType(source.scalar_type())) {
    if (tracer().modes().audits) {
      copyWithReference(target, source, name);
      return;
    }
    const Recording recorder(tracer(), name);
    write(target, read(source));
  } else if (const std::optional<DType> narrow = float8Type(source.scalar_type());
             narrow && same_signs && !target.is_neg() &&
             isFloat(elementType(target.scalar_type()).value_or(DType::Bool))) {
    const Recording recorder(tracer(), name);
    const Expr whole = recorder->contents(storageOf(source), DType::U8);
    write(target, view(whole, carrierLayout(source), *narrow).to(DType::F32));
  } else if (same_signs && target.dtype() == source.dtype()) {
    const Layout from = carrierLayout(source);
    const Layout to = carrierLayout(target);
    const Recording recorder(tracer(), name);
    recorder->write(storageOf(target), to.sizes, to.strides, to.offset,
                    recorder->read(storageOf(source), carrierType(source.scalar_type()), from.sizes,
                                   from.strides, from.offset));
  } else {
    copyAtOnce(target, source);
  }
}

Tensor upload(const Tensor& source) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  Tensor tensor = makeTensor(source.sizes(), rowMajorStrides(source.sizes()), source.scalar_type());
  if (tensor.numel() > 0) uploadInto(tensor, source);
  return tensor;
}

Ints readSizes(const Tensor& sizes, std::string_view operator_name) {
  const Tensor value = fetch(sizes.contiguous(), {FlushCause::ReadOfSize, operator_name});
  const OnDeviceStream on_stream;
  const Tensor host = value.cpu();
  return {host.const_data_ptr<int64_t>(), host.const_data_ptr<int64_t>() + host.numel()};
}

std::optional<Tensor> copyOnceFlushed(const Tensor& tensor) {
  if (isSparse(tensor)) {
    std::vector<Tensor> parts = partsOf(tensor);
    for (Tensor& part : parts) {
      part = copyOnceFlushed(part).value_or(Tensor());
      if (!part.defined()) return std::nullopt;
    }
    return sparseLike(tensor, parts);
  }
  const OnDevice on_device = onDeviceOf(tensor);
  if (!settleOnceFlushed(tensor)) return std::nullopt;
  Memory memory = waiter().fetchOnceFlushed(storageOf(tensor));
  if (!memory) return std::nullopt;
  const OnDeviceStream on_stream;
  return libraryTensor(tensor, std::move(memory))
      .to(at::kCPU, tensor.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
}

void addCopies(OperatorTable& table) {
  replaceComposite(table, "is_nonzero", TORCH_FN(isNonzero));
  table.library().impl("_lazy_clone", TORCH_FN(lazyClone));
  table.library().impl("_to_copy", TORCH_FN(converted));
  table.library().impl("copy_", TORCH_FN(copy));
  table.library().impl("_local_scalar_dense", TORCH_FN(item));
}

}  // namespace weft::aten
