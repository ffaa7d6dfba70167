// Matrix products. A vector times a matrix whose rows it runs along reads each weight once, so it
// is only a reduction, and fuses as one. So is a batch of tiny products. The others are
// contractions. On a target that generates none, all are library calls.

#include "torch/ops/products.h"

#include <ATen/ExpandUtils.h>
#include <torch/csrc/autograd/graph_task.h>

#include "ir/contraction.h"
#include "torch/device/device.h"
#include "torch/device/selection.h"

namespace weft::aten {
namespace {

constexpr int64_t kMinTiledProducts = 16384;
constexpr int64_t kMaxStreamingRows = 16;
/// With fewer results, a matrix of a batch leaves most of a tile empty.
constexpr int64_t kMinTiledResults = 128;

std::atomic<int64_t> min_products = kMinTiledProducts;

bool isThin(const Tensor& left, const Tensor& right) {
  if (left.dim() == 3) {
    return left.size(1) * right.size(2) < kMinTiledResults && left.stride(2) == 1 &&
           right.stride(1) == 1 && left.numel() * right.size(2) >= min_products;
  }
  return (left.size(0) == 1 && right.stride(0) == 1) || (right.size(1) == 1 && left.stride(1) == 1);
}

template <size_t Left, int64_t Rank>
bool isGenerated(Arguments arguments) {
  const Tensor& left = arguments[Left].toTensor();
  const Tensor& right = arguments[Left + 1].toTensor();
  return capabilities().generates_products && left.dim() == Rank && right.dim() == Rank &&
         left.is_floating_point() &&
         (isThin(left, right) || suitsTiles(left.scalar_type(), left.numel() * right.size(-1)));
}

/// Decoding multiplies a few rows by each weight. With gradients, a cut would store all that is
/// saved.
template <size_t Left>
void noteStreamedWeight(Arguments arguments) {
  const Tensor& left = arguments[Left].toTensor();
  const Tensor& right = arguments[Left + 1].toTensor();
  if (left.dim() == 2 && left.size(0) <= kMaxStreamingRows && right.layout() == at::kStrided &&
      !at::GradMode::is_enabled() && torch::autograd::get_current_graph_task_id() < 0) {
    tracer().beforeStreaming(static_cast<int64_t>(right.nbytes()));
  }
}

Layout withBatch(Layout layout) {
  if (layout.rank() == 2) {
    layout.sizes.insert(layout.sizes.begin(), 1);
    layout.strides.insert(layout.strides.begin(), 0);
  }
  return layout;
}

/// In the type of the arithmetic.
Expr matrixProduct(const Tensor& left, const Tensor& right) {
  const DType type = floatTypeOf(left);
  require(typeOf(right) == type && left.size(-1) == right.size(-2) &&
          (left.dim() == 2 || left.size(0) == right.size(0)));
  Ints sizes = left.sizes().vec();
  sizes.back() = right.size(-1);
  if (isThin(left, right)) {
    const int64_t batch = left.dim() == 3 ? left.size(0) : 1;
    const Ints order{0, 1, 3, 2};
    const Expr terms =
        readMath(left, type).reshape(Ints{batch, left.size(-2), 1, left.size(-1)}) *
        readMath(right, type).reshape(Ints{batch, 1, left.size(-1), sizes.back()}).permute(order);
    return sum(terms, dimBit(3)).reshape(sizes);
  }
  Strided rows = widened(read(left));
  Strided columns = stridedOf(read(right));
  Contraction contraction{withBatch(std::move(rows.layout)), withBatch(std::move(columns.layout))};
  std::swap(contraction.right.sizes[1], contraction.right.sizes[2]);
  std::swap(contraction.right.strides[1], contraction.right.strides[2]);
  return contract(rows.source, columns.source, contraction).reshape(sizes);
}

Tensor multiplyMatrices(const Tensor& left, const Tensor& right) {
  return tensorOf(matrixProduct(left, right).to(typeOf(left)));
}

Tensor addMatrixProduct(const Tensor& self, const Tensor& left, const Tensor& right,
                        const Scalar& beta, const Scalar& alpha) {
  const Expr product = matrixProduct(left, right);
  require(isOnDevice(self) && at::is_expandable_to(self.sizes(), product.sizes()));
  const auto weighted = [](Expr term, const Scalar& value) {
    if (value.isIntegral(false) && value.equal(1)) return term;
    // A zero weight hides NaN and infinities.
    const Expr weight = number(value, term.type());
    return where(equal(weight, 0), 0, term * weight);
  };
  const Expr scaled = weighted(product, alpha);
  const Expr addend = weighted(readMath(self, typeOf(left)), beta);
  return tensorOf((scaled + addend).to(typeOf(left)));
}

}  // namespace

bool suitsTiles(at::ScalarType type, int64_t products, int64_t set_up_factor) {
  return capabilities().generates_products && products > 0 &&
         products >= set_up_factor * min_products &&
         (type != at::kBFloat16 || capabilities().generates_bfloat16_products);
}

void zeroSizeThresholds(bool are_zero) { min_products = are_zero ? 0 : kMinTiledProducts; }

Strided widened(Expr value) {
  if (!isNarrowFloat(value.type())) return stridedOf(value);
  const Ints order = value.layout().memoryOrder();
  const Expr wide = value.permute(order).to(DType::F32);
  return {wide, Layout::rowMajor(wide.sizes()).permuted(inverseOf(order))};
}

void addProducts(OperatorTable& table) {
  table.lowerIf("mm", isGenerated<0, 2>, multiplyMatrices);
  table.lowerIf("addmm", isGenerated<1, 2>, addMatrixProduct);
  table.lowerIf("bmm", isGenerated<0, 3>, multiplyMatrices);
  table.lowerIf("baddbmm", isGenerated<1, 3>, addMatrixProduct);
  table.prelude("mm", noteStreamedWeight<0>);
  table.prelude("addmm", noteStreamedWeight<1>);
  table.cannotFailOnFloats({"mm", "addmm", "bmm", "baddbmm", "addmv"});
}

}  // namespace weft::aten
