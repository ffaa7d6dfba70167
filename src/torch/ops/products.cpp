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

int64_t productsOf(const Factor& left, const Factor& right) {
  return left.tensor.numel() * right.columns;
}

bool isThin(const Factor& left, const Factor& right) {
  if (capabilities().compiles_whole_graphs) return false;
  const bool takes_vector = right.columns == 1 && left.column_stride == 1;
  if (left.is_batch) {
    return right.row_stride == 1 &&
           (takes_vector || (left.rows * right.columns < kMinTiledResults &&
                             left.column_stride == 1 && productsOf(left, right) >= minProducts()));
  }
  const bool is_weight =
      right.rows * right.columns > kMaxThinWeights && right.columns >= kMinTiledResults / 2;
  return takes_vector || (left.rows == 1 && right.row_stride == 1 && !is_weight);
}

template <size_t Left, int64_t Rank>
bool isGenerated(Arguments arguments) {
  const Tensor& left = arguments[Left].toTensor();
  const Tensor& right = arguments[Left + 1].toTensor();
  return left.dim() == Rank && right.dim() == Rank &&
         (left.is_floating_point() || (Left == 0 && left.scalar_type() == at::kInt)) &&
         isGeneratedProduct(Factor::of(left), Factor::of(right));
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

Expr readMatrices(const Factor& factor) {
  const size_t first = factor.is_batch ? 0 : 1;
  const std::array sizes{factor.batch, factor.rows, factor.columns};
  const std::array strides{factor.batch_stride, factor.row_stride, factor.column_stride};
  return read(factor.tensor, IntSpan(sizes).subspan(first), IntSpan(strides).subspan(first));
}

Expr matrixProduct(const Tensor& left, const Tensor& right) {
  at::DimVector sizes(left.sizes());
  sizes.back() = right.size(-1);
  return productOf(Factor::of(left), Factor::of(right)).reshape(sizes);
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

Factor Factor::of(const Tensor& matrices) {
  const bool is_batch = matrices.dim() == 3;
  return {.tensor = matrices,
          .rows = matrices.size(-2),
          .columns = matrices.size(-1),
          .row_stride = matrices.stride(-2),
          .column_stride = matrices.stride(-1),
          .is_batch = is_batch,
          .batch = is_batch ? matrices.size(0) : 1,
          .batch_stride = is_batch ? matrices.stride(0) : 0};
}

bool isGeneratedProduct(const Factor& left, const Factor& right) {
  return capabilities().generates_products &&
         (isThin(left, right) || suitsTiles(left.tensor.scalar_type(), productsOf(left, right)));
}

Expr productOf(const Factor& left, const Factor& right) {
  const DType type = floatTypeOf(left.tensor);
  require(typeOf(right.tensor) == type && left.columns == right.rows && left.batch == right.batch);
  if (!isThin(left, right)) return tiledProduct(readMatrices(left), readMatrices(right));
  const auto factor = [&](const Factor& each, const std::array<int64_t, 4>& strides) {
    return read(each.tensor, std::array{left.batch, left.rows, right.columns, left.columns},
                strides)
        .to(mathType(type));
  };
  const Expr rows = factor(left, {left.batch_stride, left.row_stride, 0, left.column_stride});
  return sum(rows * factor(right, {right.batch_stride, 0, right.column_stride, right.row_stride}),
             dimBit(3));
}

bool suitsTiles(at::ScalarType type, int64_t products, int64_t set_up_factor) {
  return capabilities().generates_products && products > 0 &&
         (type == at::kBFloat16 || products >= set_up_factor * minProducts());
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

void noteWork(const Tensor& weight, int64_t bytes, int64_t products) {
  if (capabilities().compiles_whole_graphs || !isOnDevice(weight) || weight._is_zerotensor())
    return;
  if (at::GradMode::is_enabled() || torch::autograd::get_current_graph_task_id() >= 0) {
    tracer().beforeTrainingProduct(storageOf(weight.storage()), products);
  } else {
    tracer().beforeProduct(storageOf(weight.storage()), bytes, products);
  }
}

void noteProduct(int64_t rows, const Tensor& weight) {
  // Bounded, since nothing has checked the sizes yet.
  constexpr int64_t kMost = int64_t{1} << 24;
  if (weight.layout() != at::kStrided || weight.numel() == 0 ||
      (rows > kMaxStreamingRows && !capabilities().generates_products)) {
    return;
  }
  noteWork(weight, static_cast<int64_t>(weight.nbytes()),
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
