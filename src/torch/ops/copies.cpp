#include "torch/ops/copies.h"

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <ATen/TensorIterator.h>
#include <ATen/core/LegacyTypeDispatch.h>

#include "torch/library_call.h"
#include "torch/operator_table.h"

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

void copyAtOnce(const Tensor& target, const Tensor& source) {
  static const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy_", "");
  torch::jit::Stack stack{target, source, false};
  callAtOnce(op, &stack);
}

/// Overwrites a tensor that is all of its storage.
void uploadInto(const Tensor& target, const Tensor& source) {
  Storage& storage = storageOf(target);
  Memory memory = MemoryPool::instance().allocate(storage.bytes());
  hostTensor(target, memory).copy_(source);
  const Runtime::Recording recorder(runtime());
  recorder->assign(storage, std::move(memory), carrierType(target.scalar_type()));
}

void copyFromHost(const Tensor& target, const Tensor& source) {
  if (target.is_non_overlapping_and_dense() && target.nbytes() == target.storage().nbytes()) {
    uploadInto(target, source);
    return;
  }
  const Tensor staged =
      makeTensor(source.sizes(), rowMajorStrides(source.sizes()), target.scalar_type());
  uploadInto(staged, source);
  copyOnDevice(target, staged);
}

Tensor fetch(const Tensor& tensor) {
  runtime().metrics().add(Counter::HostReads);
  return hostTensor(tensor, runtime().fetch(storageOf(tensor), FlushCause::Read));
}

void copyToHost(const Tensor& target, const Tensor& source) {
  const Tensor value = fetch(source);
  // A team of threads on this side would compete with the executor's, which is still spinning.
  if (target.numel() < at::internal::GRAIN_SIZE || !runtime().isIdle()) {
    target.copy_(value);
    return;
  }
  runtime().runOnExecutor([&] {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    target.copy_(value);
  });
}

bool isSameView(const Tensor& a, const Tensor& b) {
  return a.is_alias_of(b) && a.storage_offset() == b.storage_offset() && a.sizes() == b.sizes() &&
         a.strides() == b.strides() && a.dtype() == b.dtype() && a.is_conj() == b.is_conj() &&
         a.is_neg() == b.is_neg();
}

Tensor& copy(Tensor& target, const Tensor& source, bool /*non_blocking*/) {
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
  if (!isOnDevice(target)) {
    copyToHost(target, source);
  } else if (!isOnDevice(source)) {
    copyFromHost(target, source);
  } else {
    at::assert_no_partial_overlap(target, source);
    copyOnDevice(target, source);
    runtime().metrics().add(Counter::OpsRecorded);
  }
  return target;
}

Scalar item(const Tensor& tensor) {
  TORCH_CHECK(tensor.numel() > 0, "a Tensor with 0 elements cannot be converted to Scalar");
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return fetch(tensor).as_strided({}, {}).item();
}

/// Every clone is lazy here.
Tensor lazyClone(const Tensor& tensor) { return tensor.clone(); }

}  // namespace

void copyOnDevice(const Tensor& target, const Tensor& source) {
  if (target.numel() == 0) return;
  const bool same_signs =
      target.is_conj() == source.is_conj() && target.is_neg() == source.is_neg();
  if (same_signs && !target.is_neg() && elementType(target.scalar_type()) &&
      elementType(source.scalar_type())) {
    const Runtime::Recording recorder(runtime());
    write(target, read(source));
  } else if (same_signs && target.dtype() == source.dtype()) {
    const Layout from = carrierLayout(source);
    const Layout to = carrierLayout(target);
    const Runtime::Recording recorder(runtime());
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

void addCopies(OperatorTable& table) {
  table.library().impl("_lazy_clone", TORCH_FN(lazyClone));
  table.library().impl("copy_", TORCH_FN(copy));
  table.library().impl("_local_scalar_dense", TORCH_FN(item));
}

}  // namespace weft::aten
