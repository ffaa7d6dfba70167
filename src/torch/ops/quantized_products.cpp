// Products with 8-bit and 4-bit factors. A weight is spelled as the formula that widens it, which
// the passes then find as they find any library's.

#include <ATen/Version.h>

#include "torch/device/selection.h"
#include "torch/ops/families.h"
#include "torch/ops/products.h"

namespace weft::aten {
namespace {

bool areMatrices(Arguments arguments) {
  const Tensor& left = arguments[0].toTensor();
  const Tensor& right = arguments[1].toTensor();
  return left.dim() == 2 && right.dim() == 2 &&
         suitsTiles(left.scalar_type(), left.size(0) * right.numel());
}

Expr transposedMatrix(Expr matrix) { return matrix.permute(Ints{1, 0}); }

void requireBytes(const Tensor& left, const Tensor& right) {
  require((left.scalar_type() == at::kChar || left.scalar_type() == at::kByte) &&
          right.scalar_type() == at::kChar && left.dim() == 2 && right.dim() == 2 &&
          left.size(1) == right.size(0));
}

/// A GPU's library refuses few rows, and sizes that are not round.
bool isProductOfBytesGenerated(Arguments arguments) {
  const Tensor& left = arguments[0].toTensor();
  const Tensor& right = arguments[1].toTensor();
  return capabilities().generates_products || left.dim() != 2 || right.dim() != 2 ||
         left.scalar_type() != at::kChar || left.size(0) <= 16 || right.size(0) % 8 != 0 ||
         right.size(1) % 8 != 0;
}

Tensor multiplyBytes(const Tensor& left, const Tensor& right) {
  requireBytes(left, right);
  if (suitsTiles(left.scalar_type(), left.size(0) * right.numel()))
    return tensorOf(tiledProduct(read(left), read(right)));
  const Expr rows = read(left).to(DType::I32).reshape(Ints{left.size(0), 1, left.size(1)});
  const Expr sums = sum(rows * transposedMatrix(read(right)).to(DType::I32), dimBit(2));
  return tensorOf(sums.reshape(Ints{left.size(0), right.size(1)}));
}

Tensor productOfBytes(const Tensor& left, const Tensor& right) {
  requireBytes(left, right);
  return makeTensor({left.size(0), right.size(1)}, {right.size(1), 1}, at::kInt);
}

DType rowsTypeOf(const Tensor& rows) {
  const DType type = floatTypeOf(rows);
  require(type != DType::F64 && rows.is_contiguous());
  return type;
}

Tensor multiplyByInt8(const Tensor& rows, const Tensor& weight, const Tensor& scales) {
  const DType type = rowsTypeOf(rows);
  require(weight.scalar_type() == at::kChar && weight.is_contiguous() &&
          weight.size(1) == rows.size(1) && scales.dim() == 1 && scales.is_contiguous() &&
          scales.size(0) == weight.size(0));
  const Expr scale = readMath(scales, type);
  return tensorOf(
      (tiledProduct(read(rows), transposedMatrix(read(weight).to(type))) * scale).to(type));
}

/// Codes over columns and depth, from some columns that eager has packed in `blocks`. For each step
/// along the depth, a block has a byte for each pair of its columns: neighbours, or else one from
/// each half.
Expr codesOfBlocks(Expr bytes, int64_t first_column, int64_t blocks, int64_t width, int64_t depth,
                   bool pairs_halves) {
  const int64_t half = width / 2;
  Layout layout{{blocks, half, depth}, {depth * half, 1, half}, first_column * depth / 2};
  const size_t pair = pairs_halves ? 1 : 2;
  layout.insert(pair, 2, 0);
  const Expr shift = (coordinate(bytes.graph(), layout.sizes, pair) * 4).to(DType::U8);
  return ((view(bytes, layout, DType::U8) >> shift) & 15).reshape(Ints{blocks * width, depth});
}

Tensor multiplyByInt4(const Tensor& rows, const Tensor& packed, int64_t group_size,
                      const Tensor& scales_and_zeros) {
  const DType type = rowsTypeOf(rows);
  const int64_t columns = packed.size(0);
  const int64_t depth = rows.size(1);
  constexpr std::array<int64_t, 4> kGroupSizes{32, 64, 128, 256};
  require(std::ranges::count(kGroupSizes, group_size) > 0 && depth % group_size == 0 &&
          packed.scalar_type() == at::kByte && packed.is_contiguous() &&
          2 * packed.size(1) == depth && columns % 16 == 0 && scales_and_zeros.is_contiguous() &&
          scales_and_zeros.sizes().equals({depth / group_size, columns, 2}) &&
          typeOf(scales_and_zeros) == type);
  // The layout is that of the kernels which eager has chosen for this processor.
  static const std::string kernels = at::get_cpu_capability();
  require(kernels == "AVX512" || kernels == "AVX2");
  const int64_t width = kernels == "AVX512" ? 64 : 32;

  const Expr bytes = read(packed);
  const Ints sizes{columns, depth};
  const int64_t whole = columns / width * width;
  Expr codes = empty(bytes.graph(), DType::U8, sizes);
  if (whole > 0)
    codes =
        pad(codesOfBlocks(bytes, 0, whole / width, width, depth, true), codes, sizes, Ints{0, 0});
  if (whole < columns) {
    codes = pad(codesOfBlocks(bytes, whole, 1, columns - whole, depth, false), codes, sizes,
                Ints{whole, 0});
  }
  const Ints grouped{columns, depth / group_size, group_size};
  const auto parameter = [&](int64_t which) {
    return view(read(scales_and_zeros), {grouped, {2, 2 * columns, 0}, which}, type).to(DType::F32);
  };
  const Expr centred = (codes.reshape(grouped) - 8).to(DType::I8).to(DType::F32);
  const Expr weight = ((centred * parameter(0)) + parameter(1)).reshape(sizes);
  return tensorOf(tiledProduct(read(rows).to(DType::F32), transposedMatrix(weight)).to(type));
}

void beforeQuantizedProduct(Arguments arguments) {
  const Tensor& rows = arguments[0].toTensor();
  if (rows.dim() == 2) noteProduct(rows.size(0), arguments[1].toTensor());
}

}  // namespace

void addQuantizedProducts(OperatorTable& table) {
  table.lowerIf("_int_mm", isProductOfBytesGenerated, multiplyBytes);
  table.shapeRule("_int_mm", productOfBytes);
  table.lowerIf("_weight_int8pack_mm", areMatrices, multiplyByInt8);
  table.lowerIf("_weight_int4pack_mm_for_cpu", areMatrices, multiplyByInt4);
  for (const char* name : {"_int_mm", "_weight_int8pack_mm", "_weight_int4pack_mm_for_cpu"})
    table.prelude(name, beforeQuantizedProduct);
}

}  // namespace weft::aten
