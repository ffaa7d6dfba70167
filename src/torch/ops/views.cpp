// Operators that only touch metadata. ATen's own functions do that for any strided tensor.

#include <ATen/EmptyTensor.h>
#include <ATen/native/Resize.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/is_set_to_native.h>
#include <ATen/ops/set_native.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_as_complex_native.h>
#include <ATen/ops/view_as_real_native.h>
#include <ATen/ops/view_native.h>

#include "torch/dispatch/call_device.h"
#include "torch/lazy/lazy_tensor.h"
#include "torch/ops/composites.h"

namespace weft::aten {
namespace {

void reshapeAndGrow(const Tensor& self, at::IntArrayRef sizes, at::IntArrayRef strides,
                    int64_t offset) {
  at::detail::check_size_nonnegative(sizes);
  const size_t needed = at::detail::computeStorageNbytes(sizes, strides, self.itemsize(), offset);
  if (needed > self.storage().nbytes()) resizeStorage(self.storage(), static_cast<int64_t>(needed));
  self.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
}

const Tensor& resize(const Tensor& self, at::IntArrayRef sizes,
                     std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(format != at::MemoryFormat::Preserve, "Unsupported memory format", *format);
  const Ints strides = self.sizes() == sizes ? self.strides().vec() : rowMajorStrides(sizes);
  reshapeAndGrow(self, sizes, strides, self.storage_offset());
  if (format) self.unsafeGetTensorImpl()->empty_tensor_restride(*format);
  return self;  // NOLINT(bugprone-return-const-ref-from-parameter): the schema asks for it.
}

Tensor& setStorage(Tensor& self, at::Storage storage, int64_t offset, at::IntArrayRef sizes,
                   at::IntArrayRef strides) {
  at::native::checkSetStorage(self, std::move(storage), offset, sizes, strides, false);
  reshapeAndGrow(self, sizes, strides.empty() ? rowMajorStrides(sizes) : strides.vec(), offset);
  return self;
}

Tensor& setEmpty(Tensor& self) {
  const OnDevice on_device = onDeviceOf(self);
  return setStorage(self, makeStorage(0), 0, {0}, {});
}

/// PyTorch's list leaves outside devices out. Without this, `Module.to` would make new Parameters,
/// which unties shared weights and leaves optimizers behind.
bool hasCompatibleShallowCopyType(const Tensor& self, const Tensor& from) {
  const auto is_plain = [](const Tensor& tensor) {
    return tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested() &&
           (tensor.is_cpu() || isOnDevice(tensor));
  };
  // PyTorch is about to copy the fields of `from`, which mean nothing while a size is a symbol.
  settle(self);
  settle(from);
  return (is_plain(self) && is_plain(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

void recordStream(Tensor& /*self*/, at::Stream /*stream*/) {}

}  // namespace

void addViews(OperatorTable& table) {
  torch::Library& library = table.library();
  library.impl("as_strided", TORCH_FN(at::native::as_strided_tensorimpl));
  library.impl("view", TORCH_FN(at::native::view));
  library.impl("_reshape_alias", TORCH_FN(at::native::_reshape_alias));
  library.impl("unfold", TORCH_FN(at::native::unfold));
  library.impl("view_as_real", TORCH_FN(at::native::view_as_real));
  library.impl("view_as_complex", TORCH_FN(at::native::view_as_complex));
  library.impl("is_set_to", TORCH_FN(at::native::is_set_to));
  library.impl("resize_", TORCH_FN(resize));
  library.impl("set_", TORCH_FN(setEmpty));
  library.impl("set_.source_Tensor", TORCH_FN(at::native::set_tensor_));
  library.impl("set_.source_Storage",
               static_cast<Tensor& (*)(Tensor&, at::Storage)>(at::native::set_));
  library.impl("set_.source_Storage_storage_offset", TORCH_FN(setStorage));
  library.impl("record_stream", TORCH_FN(recordStream));
  replaceComposite(table, "_has_compatible_shallow_copy_type",
                   TORCH_FN(hasCompatibleShallowCopyType));
}

}  // namespace weft::aten
