#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/record/storage.h"

namespace weft::aten {

inline constexpr c10::DeviceType kDeviceType = c10::DeviceType::PrivateUse1;

/// The calling thread's.
c10::Device device();
/// That of a strided tensor on a device of this type.
inline c10::DispatchKeySet denseKeyOf(c10::DeviceType type) {
  if (type == kDeviceType) return c10::DispatchKeySet(c10::DispatchKey::PrivateUse1);
  return c10::DispatchKeySet(c10::computeDispatchKey(std::nullopt, c10::kStrided, type));
}

/// Its pointers name ranges of addresses that never overlap and must never be dereferenced. What a
/// storage holds hangs off the pointer's context.
c10::Allocator& allocator();

inline bool isOnDevice(const at::Tensor& tensor) { return tensor.is_privateuseone(); }

/// The current one, if no storage has this address.
c10::Device deviceOfAddress(const void* address);

Storage& storageOf(const c10::Storage& storage);
/// Throws if the tensor reaches past the end of its storage, as it can after `resize_(0)`.
Storage& storageOf(const at::Tensor& tensor);

/// Keeps the leading bytes.
void resizeStorage(const c10::Storage& storage, int64_t bytes);

/// A tensor on a new storage, which has no value yet.
at::Tensor makeTensor(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type);
/// A tensor on `storage`, which may be on any device, with all of `like`'s metadata.
at::Tensor tensorOn(c10::Storage storage, const at::Tensor& like);
c10::Storage makeStorage(int64_t bytes);

/// The IR's type for a PyTorch one, if kernels can compute with it.
std::optional<DType> elementType(at::ScalarType type);
at::ScalarType scalarType(DType type);
/// `elementType`, or else the widest integers that can carry the bytes.
DType carrierType(at::ScalarType type);

}  // namespace weft::aten
