#include "torch/dispatch/lowering.h"

#include <ATen/ExpandUtils.h>
#include <ATen/MemoryOverlap.h>
#include <c10/util/strides.h>

namespace weft::aten {
namespace {

bool fits(const Scalar& value, DType type) {
  if (type == DType::Bool) return true;
  if (isFloat(type)) {
    return !std::isfinite(value.toDouble()) || std::abs(value.toDouble()) <= largestFinite(type);
  }
  if (type == DType::I64 && !value.isFloatingPoint())
    return !value.isUnsigned() || std::in_range<int64_t>(value.toUInt64());
  const int bits = (8 * static_cast<int>(byteSize(type))) - (isSignedInteger(type) ? 1 : 0);
  const double limit = std::ldexp(1.0, bits);
  return value.toDouble() >= (isSignedInteger(type) ? -limit : 0) &&
         value.toDouble() <= limit - 1 && value.toDouble() < limit;
}

Storage& plainStorageOf(const Tensor& tensor) {
  require(isOnDevice(tensor) && tensor.numel() > 0 && !tensor.is_neg() && !tensor._is_zerotensor());
  return storageOf(tensor);
}

Ints stridesFor(at::IntArrayRef sizes, at::MemoryFormat format) {
  if (format == at::MemoryFormat::ChannelsLast) return c10::get_channels_last_strides_2d(sizes);
  if (format == at::MemoryFormat::ChannelsLast3d) return c10::get_channels_last_strides_3d(sizes);
  return rowMajorStrides(sizes);
}

}  // namespace

DType typeOf(at::ScalarType type) {
  const std::optional<DType> found = elementType(type);
  if (!found) throw Declined();
  return *found;
}

DType floatTypeOf(const Tensor& tensor) {
  const DType type = typeOf(tensor);
  require(isFloat(type));
  return type;
}

size_t wrapDim(int64_t dim, int64_t rank) {
  rank = std::max<int64_t>(rank, 1);
  require(dim >= -rank && dim < rank);
  return dim < 0 ? dim + rank : dim;
}

Expr read(const Tensor& tensor) {
  if (tensor.is_cpu() && tensor.dim() == 0) return convertedNumber(tensor.item(), typeOf(tensor));
  return read(tensor, tensor.sizes(), tensor.strides());
}

Expr read(const Tensor& tensor, IntSpan sizes, IntSpan strides) {
  const DType type = typeOf(tensor);
  return recorder().read(plainStorageOf(tensor), type, sizes, strides, tensor.storage_offset());
}

Expr readMath(const Tensor& tensor, DType type) {
  require(typeOf(tensor) == type);
  return read(tensor).to(mathType(type));
}

std::pair<Expr, Layout> readStorage(const Tensor& tensor) {
  const DType type = typeOf(tensor);
  Storage& storage = plainStorageOf(tensor);
  Expr whole = recorder().contents(storage, type, tensor.sizes());
  if (whole.type() != type)
    whole = view(whole, Layout::rowMajor({storage.bytes() / byteSize(type)}), type);
  return {whole, {tensor.sizes().vec(), tensor.strides().vec(), tensor.storage_offset()}};
}

int64_t bitsOf(const Scalar& value, DType type) {
  if (isFloat(type) || value.isFloatingPoint()) return encodeNumber(type, value.toDouble());
  return value.isUnsigned() ? static_cast<int64_t>(value.toUInt64()) : value.toLong();
}

Expr convertedNumber(const Scalar& value, DType type) {
  require(!value.isComplex() && !value.isSymbolic());
  return recorder().scalar(type, bitsOf(value, type));
}

Expr number(const Scalar& value, DType type) {
  require(!value.isComplex() && !value.isSymbolic() && fits(value, type));
  return convertedNumber(value, type);
}

Tensor tensorOf(Expr value, at::IntArrayRef sizes, at::IntArrayRef strides) {
  Tensor tensor = makeTensor(sizes, strides, scalarType(value.type()));
  recorder().write(storageOf(tensor.storage()), sizes, strides, 0, value);
  return tensor;
}

Tensor tensorOf(Expr value, at::MemoryFormat format) {
  const IntSpan shape = value.graph().shape(value.id());
  const at::DimVector sizes(shape.begin(), shape.end());
  if (format != at::MemoryFormat::Contiguous)
    return tensorOf(value, sizes, stridesFor(sizes, format));
  return tensorOf(value, sizes, c10::contiguous_strides(sizes));
}

Tensor tensorLike(const Tensor& like, Expr value) {
  return tensorOf(value, like.sizes(), stridesLike(like));
}

Ints stridesLike(const Tensor& like) {
  if (like.is_non_overlapping_and_dense()) return like.strides().vec();
  return at::infer_dense_strides(like.sizes(), like.strides());
}

Tensor resultOf(at::IntArrayRef sizes, const Tensor& like, at::MemoryFormat format) {
  return makeTensor(sizes, stridesFor(sizes, format), like.scalar_type());
}

Tensor write(const Tensor& tensor, Expr value) {
  recorder().write(plainStorageOf(tensor), tensor.sizes(), tensor.strides(),
                   tensor.storage_offset(), value.to(typeOf(tensor)));
  return tensor;
}

bool hasInternalOverlap(const Tensor& tensor) {
  return at::has_internal_overlap(tensor) == at::MemOverlap::Yes;
}

bool canWriteWhileReading(const Tensor& target, const Tensor& source) {
  return at::get_overlap_status(target, source) != at::MemOverlapStatus::Partial;
}

void check(Expr failed, Expr culprit, ErrorKind kind, std::string before, std::string after) {
  recorder().check(failed, culprit, {kind, std::move(before), std::move(after)});
}

void check(Expr failed, std::string message) {
  recorder().check(failed, constant(failed.graph(), DType::I64, 0), {.text = std::move(message)});
}

}  // namespace weft::aten
