// The products of a mixture of experts. Where their offsets fall is left to the routine, so that
// nothing waits for the routing.

#include "ir/grouped_product.h"
#include "torch/device/selection.h"
#include "torch/ops/products.h"

namespace weft::aten {
namespace {

constexpr int64_t kAlignedBytes = 16;

/// Eager takes only matrices that lie in rows or in columns, a whole number of vectors apart.
bool hasAlignedLines(const Tensor& matrices) {
  const auto liesAlong = [&](int64_t dim, int64_t other) {
    return matrices.stride(dim) == 1 && matrices.stride(other) >= matrices.size(dim);
  };
  const int64_t apart = liesAlong(-2, -1) ? -1 : -2;
  return (apart == -1 || liesAlong(-1, -2)) &&
         matrices.stride(apart) * matrices.element_size() % kAlignedBytes == 0;
}

void checkEnds(Expr ends, int64_t extent) {
  Graph& graph = ends.graph();
  const Expr end = ends.to(DType::I64);
  // The first is compared with itself.
  const std::array before{Index{max(iota(graph, ends.sizes()) - 1, 0), {ends.size(0), 1}}};
  const Expr start = max(gather(end, {ends.sizes(), {0}}, before), 0);
  check((end < start) | (end > number(extent, DType::I64)), end, ErrorKind::Runtime,
        "grouped_mm expects offsets that do not decrease and lie between 0 and " +
            std::to_string(extent) + ", but got ",
        "");
}

/// `right` has groups unless they split the depth. Both have their depth last.
Expr groupedProduct(Expr left, Expr right, Expr ends) {
  const Strided rows = castInPlace(left, capabilities().factor_type(left.type(), right.type()));
  Strided columns = stridedOf(right);
  const bool splits_depth = right.rank() == 2;
  if (splits_depth) columns.layout.insert(0, 1, 0);
  checkEnds(ends, left.size(splits_depth ? 1 : 0));
  return contractGroups(rows.source, columns.source, ends,
                        {rows.layout, columns.layout, splits_depth});
}

Tensor multiplyGroups(const Tensor& left, const Tensor& right, const Tensor& offsets,
                      const Tensor& bias, std::optional<at::ScalarType> result_type) {
  const DType type = floatTypeOf(left);
  require(type != DType::F64 && typeOf(right) == type && !bias.defined() &&
          result_type.value_or(left.scalar_type()) == left.scalar_type());
  for (const Tensor* factor : {&left, &right})
    require((factor->dim() == 2 || factor->dim() == 3) && hasAlignedLines(*factor));
  require(left.size(-1) == right.size(-2) &&
          offsets.defined() == (left.dim() == 2 || right.dim() == 2));
  require(!offsets.defined() || (offsets.dim() == 1 && offsets.scalar_type() == at::kInt));
  const int64_t groups = (offsets.defined() ? offsets : left).size(0);
  for (const Tensor* factor : {&left, &right})
    require(factor->dim() == 2 || factor->size(0) == groups);

  const Expr a = read(left);
  const Expr b = read(right);
  const Ints transposed{1, 0};
  const Expr product =
      !offsets.defined() ? tiledProduct(a, b)
      : left.dim() == 3
          ? groupedProduct(b.permute(transposed), a, read(offsets)).permute(transposed)
          : groupedProduct(a, b.permute(right.dim() == 2 ? transposed : Ints{0, 2, 1}),
                           read(offsets));
  // Eager's rows are aligned too.
  const Ints sizes = product.sizes();
  Ints stored = sizes;
  const int64_t unit = kAlignedBytes / byteSize(type);
  stored.back() = ceilDiv(sizes.back(), unit) * unit;
  return tensorOf(product.to(type), sizes, rowMajorStrides(stored));
}

void beforeGroupedProduct(Arguments arguments) {
  const Tensor& left = arguments[0].toTensor();
  const Tensor& right = arguments[1].toTensor();
  if (left.dim() == 2 && right.dim() == 3 && right.size(0) > 0)
    noteProduct(ceilDiv(left.size(0), right.size(0)), right);
}

}  // namespace

void addGroupedProducts(OperatorTable& table) {
  table.lowerChecked({"_grouped_mm"}, multiplyGroups);
  table.lowerIf(
      "_grouped_mm", [](Arguments) { return capabilities().generates_products; }, multiplyGroups);
  table.prelude("_grouped_mm", beforeGroupedProduct);
}

}  // namespace weft::aten
