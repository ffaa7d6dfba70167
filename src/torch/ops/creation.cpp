#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/_efficientzerotensor_native.h>

#include "torch/device/selection.h"
#include "torch/dispatch/operator_table.h"

namespace weft::aten {
namespace {

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

OnDevice onDeviceAskedFor(std::optional<at::Device> device, std::optional<bool> pin_memory) {
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  return OnDevice(checkedIndex(device.value_or(kDeviceType).index()));
}

/// Deterministic mode fills new memory. Here that costs nothing unless it is read.
Tensor withFiller(Tensor tensor) {
  const at::Context& context = at::globalContext();
  if (context.deterministicAlgorithms() && context.deterministicFillUninitializedMemory() &&
      tensor.numel() > 0) {
    if (const std::optional<DType> type = elementType(c10::toRealValueType(tensor.scalar_type()))) {
      storageOf(tensor).setFiller(*type);
    }
  }
  return tensor;
}

Tensor emptyTensor(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
                   std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
                   std::optional<bool> pin_memory, std::optional<at::MemoryFormat> format) {
  const OnDevice on_device = onDeviceAskedFor(device, pin_memory);
  return withFiller(
      at::detail::empty_generic(sizes, &allocator(), kKeys, c10::dtype_or_default(type), format));
}

Tensor emptyStrided(at::IntArrayRef sizes, at::IntArrayRef strides,
                    std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                    std::optional<at::Device> device, std::optional<bool> pin_memory) {
  const OnDevice on_device = onDeviceAskedFor(device, pin_memory);
  return withFiller(at::detail::empty_strided_generic(sizes, strides, &allocator(), kKeys,
                                                      c10::dtype_or_default(type)));
}

Tensor zeroTensor(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
                  std::optional<at::Layout> layout, std::optional<at::Device> device,
                  std::optional<bool> pin_memory) {
  const OnDevice on_device = onDeviceAskedFor(device, pin_memory);
  return at::native::_efficientzerotensor(sizes, type, layout, aten::device(), pin_memory);
}

Tensor fill(const Tensor& self, const Operand& value) {
  if (self.numel() == 0) return self;
  const std::optional<Scalar> known = value.hostValue();
  require(known || value.tensor()->dim() == 0);
  return write(self, known ? number(*known, typeOf(self)) : read(*value.tensor()));
}

Tensor zero(const Tensor& self) {
  return self.numel() == 0 ? self : write(self, constant(recorder().graph(), typeOf(self), 0));
}

/// Gives an `out=` tensor its sizes, unless that would deserve a warning.
void prepareOut(const Tensor& out, at::IntArrayRef sizes) {
  require(isOnDevice(out) && (out.numel() == 0 || out.sizes() == sizes) &&
          !hasInternalOverlap(out));
  out.resize_(sizes);
}

Tensor arange(const Scalar& start, const Scalar& end, const Scalar& step, const Tensor& out) {
  const DType type = typeOf(out);
  const auto all = [&](const auto& holds) { return holds(start) && holds(end) && holds(step); };
  require(type != DType::Bool && !isWideUnsigned(type) && all([&](const Scalar& value) {
            // Within this bound, doubles count exactly.
            return (value.isIntegral(false) || (isFloat(type) && value.isFloatingPoint())) &&
                   std::abs(value.toDouble()) < 0x1p40;
          }));
  const double count = std::ceil((end.toDouble() - start.toDouble()) / step.toDouble());
  require(count >= 1 && count < 0x1p40);
  const Ints sizes{static_cast<int64_t>(count)};
  prepareOut(out, sizes);
  const DType wide = !isFloat(type) ? DType::I64 : isNarrowFloat(type) ? DType::F32 : DType::F64;
  return write(out,
               number(start, wide) + number(step, wide) * iota(recorder().graph(), sizes).to(wide));
}

Tensor eye(int64_t rows, int64_t columns, const Tensor& out) {
  require(rows > 0 && columns > 0 && elementType(out.scalar_type()));
  const Ints sizes{rows, columns};
  prepareOut(out, sizes);
  Graph& graph = recorder().graph();
  return write(out, equal(coordinate(graph, sizes, 0), coordinate(graph, sizes, 1)));
}

Tensor triangle(const Tensor& self, int64_t diagonal, bool upper) {
  require(self.dim() >= 2 && !isWideUnsigned(typeOf(self)));
  const Expr x = read(self);
  const at::IntArrayRef matrix = self.sizes().slice(self.dim() - 2);
  const Expr distance = coordinate(x.graph(), matrix, 1) - coordinate(x.graph(), matrix, 0);
  const Expr limit = number(diagonal, DType::I64);
  return tensorOf(where(upper ? distance >= limit : distance <= limit, x, 0));
}

}  // namespace

void addCreation(OperatorTable& table) {
  table.library().impl("empty.memory_format", TORCH_FN(emptyTensor));
  table.library().impl("empty_strided", TORCH_FN(emptyStrided));
  table.library().impl("_efficientzerotensor", TORCH_FN(zeroTensor));
  table.lower({"fill_.Scalar", "fill_.Tensor"}, fill);
  table.lower("zero_", zero);
  table.lower("arange.start_out", arange);
  table.lower("eye.m_out", eye);
  table.lower("eye.out", [](int64_t size, const Tensor& out) { return eye(size, size, out); });
  table.lower("tril",
              [](const Tensor& self, int64_t diagonal) { return triangle(self, diagonal, false); });
  table.lower("triu",
              [](const Tensor& self, int64_t diagonal) { return triangle(self, diagonal, true); });
}

}  // namespace weft::aten
