// Matrix products. A vector times a matrix whose rows it runs along reads each weight once, so
// unless that is large it is only a reduction, and fuses as one. So is a batch of tiny products.
// The others are contractions. On a target that generates none, all are library calls.

#include "torch/ops/products.h"

#include <ATen/ExpandUtils.h>
#include <torch/csrc/autograd/graph_task.h>

#include "ir/contraction.h"
#include "torch/device/device.h"
#include "torch/device/selection.h"
#include "torch/dispatch/control_flow.h"
#include "torch/ops/families.h"

namespace weft::aten {
namespace {

constexpr int64_t kMaxStreamingRows = 16;
/// With fewer results, a matrix of a batch leaves most of a tile empty.
constexpr int64_t kMinTiledResults = 128;

/// A larger weight is worth reading in its packed form, which may be the only one in memory.
constexpr int64_t kMaxThinWeights = int64_t{1} << 15;

std::atomic<bool> has_thresholds = true;

int64_t minProducts() {
  return has_thresholds && !isInLoopBody() ? capabilities().min_generated_products : 0;
}

bool isThin(const Tensor& left, const Tensor& right) {
  if (capabilities().compiles_whole_graphs) return false;
  if (left.dim() == 3) {
    return left.size(1) * right.size(2) < kMinTiledResults && left.stride(2) == 1 &&
           right.stride(1) == 1 && left.numel() * right.size(2) >= minProducts();
  }
  const bool is_weight = right.numel() > kMaxThinWeights && right.size(1) >= kMinTiledResults / 2;
  return (left.size(0) == 1 && right.stride(0) == 1 && !is_weight) ||
         (right.size(1) == 1 && left.stride(1) == 1);
}

template <size_t Left, int64_t Rank>
bool isGenerated(Arguments arguments) {
  const Tensor& left = arguments[Left].toTensor();
  const Tensor& right = arguments[Left + 1].toTensor();
  return capabilities().generates_products && left.dim() == Rank && right.dim() == Rank &&
         (left.is_floating_point() || (Left == 0 && left.scalar_type() == at::kInt)) &&
         (isThin(left, right) || suitsTiles(left.numel() * right.size(-1)));
}

template <size_t Left>
void beforeProduct(Arguments arguments) {
  const Tensor& left = arguments[Left].toTensor();
  if (left.dim() == 2) noteProduct(left.size(0), arguments[Left + 1].toTensor());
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
  if (isThin(left, right)) {
    at::DimVector sizes(left.sizes());
    sizes.back() = right.size(-1);
    const int64_t batch = left.dim() == 3 ? left.size(0) : 1;
    const std::array<int64_t, 4> order{0, 1, 3, 2};
    const std::array<int64_t, 4> rows{batch, left.size(-2), 1, left.size(-1)};
    const std::array<int64_t, 4> columns{batch, 1, left.size(-1), sizes.back()};
    const Expr terms =
        readMath(left, type).reshape(rows) * readMath(right, type).reshape(columns).permute(order);
    return sum(terms, dimBit(3)).reshape(sizes);
  }
  return tiledProduct(read(left), read(right));
}

/// The bytes that an I32 value has just been cast from. Declines any other.
Expr bytesBehind(Expr value) {
  const auto [source, layout] = stridedOf(value);
  require(source.op() == Op::Cast && !source.graph().precedesPartialWrite(source.id()));
  const Expr bytes(source.graph(), source.graph().operands(source.id())[0]);
  require(bytes.type() == DType::I8 || bytes.type() == DType::U8);
  return view(bytes, layout, bytes.type());
}

Tensor multiplyMatrices(const Tensor& left, const Tensor& right) {
  if (left.scalar_type() != at::kInt) return tensorOf(matrixProduct(left, right).to(typeOf(left)));
  require(right.scalar_type() == at::kInt && left.size(-1) == right.size(-2) &&
          (left.dim() == 2 || left.size(0) == right.size(0)));
  return tensorOf(tiledProduct(bytesBehind(read(left)), bytesBehind(read(right))));
}

Tensor weightedSum(const Tensor& self, Expr product, DType type, const Scalar& beta,
                   const Scalar& alpha) {
  require(isOnDevice(self) && at::is_expandable_to(self.sizes(), product.sizes()));
  const auto weighted = [](Expr term, const Scalar& value) {
    if (value.isIntegral(false) && value.equal(1)) return term;
    // A zero weight hides NaN and infinities.
    const Expr weight = number(value, term.type());
    return where(equal(weight, 0), 0, term * weight);
  };
  const Expr scaled = weighted(product, alpha);
  const Expr addend = weighted(readMath(self, type), beta);
  return tensorOf((scaled + addend).to(type));
}

Tensor addMatrixProduct(const Tensor& self, const Tensor& left, const Tensor& right,
                        const Scalar& beta, const Scalar& alpha) {
  return weightedSum(self, matrixProduct(left, right), typeOf(left), beta, alpha);
}

bool isSmallVectorProduct(Arguments arguments) {
  const Tensor& matrix = arguments[1].toTensor();
  return capabilities().generates_products &&
         (matrix.numel() <= kMaxThinWeights || capabilities().compiles_whole_graphs) &&
         (matrix.scalar_type() == at::kFloat || matrix.scalar_type() == at::kDouble);
}

Tensor addVectorProduct(const Tensor& self, const Tensor& matrix, const Tensor& vector,
                        const Scalar& beta, const Scalar& alpha) {
  require(matrix.dim() == 2 && vector.dim() == 1 && matrix.size(1) == vector.size(0));
  const DType type = typeOf(matrix);
  const Expr sums = sum(readMath(matrix, type) * readMath(vector, type), dimBit(1));
  return weightedSum(self, sums.reshape(matrix.sizes().slice(0, 1)), type, beta, alpha);
}

}  // namespace

bool suitsTiles(int64_t products, int64_t set_up_factor) {
  return capabilities().generates_products && products > 0 &&
         products >= set_up_factor * minProducts();
}

void zeroSizeThresholds(bool are_zero) { has_thresholds = !are_zero; }

Strided castInPlace(Expr value, DType type) {
  if (value.type() == type) return stridedOf(value);
  const Ints order = value.layout().memoryOrder();
  const Expr cast = value.permute(order).to(type);
  return {cast, Layout::rowMajor(cast.sizes()).permuted(inverseOf(order))};
}

Expr tiledProduct(Expr left, Expr right) {
  Ints sizes = left.sizes();
  sizes.back() = right.size(right.rank() - 1);
  Strided rows = castInPlace(left, capabilities().factor_type(left.type(), right.type()));
  Strided columns = stridedOf(right);
  Contraction contraction{withBatch(std::move(rows.layout)), withBatch(std::move(columns.layout))};
  std::swap(contraction.right.sizes[1], contraction.right.sizes[2]);
  std::swap(contraction.right.strides[1], contraction.right.strides[2]);
  return contract(rows.source, columns.source, contraction).reshape(sizes);
}

/// With gradients, a cut would store all that is saved.
void noteProduct(int64_t rows, const Tensor& weight) {
  // Bounded, since nothing has checked the sizes yet.
  constexpr int64_t kMost = int64_t{1} << 24;
  if (capabilities().compiles_whole_graphs) return;
  if (at::GradMode::is_enabled() || torch::autograd::get_current_graph_task_id() >= 0 ||
      weight.layout() != at::kStrided || !isOnDevice(weight) || weight.numel() == 0 ||
      weight._is_zerotensor() || (rows > kMaxStreamingRows && !capabilities().generates_products)) {
    return;
  }
  tracer().beforeProduct(storageOf(weight.storage()), static_cast<int64_t>(weight.nbytes()),
                         std::min(rows, kMost) * std::min(weight.numel(), kMost));
}

void addProducts(OperatorTable& table) {
  table.lowerIf("mm", isGenerated<0, 2>, multiplyMatrices);
  table.lowerIf("addmm", isGenerated<1, 2>, addMatrixProduct);
  table.lowerIf("bmm", isGenerated<0, 3>, multiplyMatrices);
  table.lowerIf("baddbmm", isGenerated<1, 3>, addMatrixProduct);
  table.lowerIf("addmv", isSmallVectorProduct, addVectorProduct);
  table.prelude("mm", beforeProduct<0>);
  table.prelude("addmm", beforeProduct<1>);
  table.cannotFailOnFloats({"mm", "addmm", "bmm", "baddbmm", "addmv"});
  addGroupedProducts(table);
  addLinear(table);
}

}  // namespace weft::aten
