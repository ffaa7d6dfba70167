#include "torch/ops/formulas.h"

namespace weft::aten {
namespace {

/// Along any dimension but the last, how eager rounds 16-bit floats depends on its vector width.
DimMask softmaxRow(const Tensor& self, int64_t dim) {
  const size_t d = wrapDim(dim, self.dim());
  require(!isNarrowFloat(typeOf(self)) || std::cmp_greater_equal(d + 1, self.dim()));
  return dimBit(d);
}

template <bool TakesLog>
Tensor softmax(const Tensor& self, int64_t dim, bool half_to_float) {
  require(!half_to_float);
  const DType type = floatTypeOf(self);
  const DimMask row = softmaxRow(self, dim);
  const Rounding step{type};
  const Expr x = readMath(self, type);
  const Expr shifted = x - reduce(Op::Max, x, row);
  const Expr grown = exp(shifted);
  const Expr total = sum(grown, row);
  return tensorOf((TakesLog ? shifted - step(log(step(total))) : grown * (1 / total)).to(type));
}

template <bool TookLog>
Tensor softmaxBackward(const Tensor& grad, const Tensor& output, int64_t dim,
                       at::ScalarType input_type) {
  require(grad.sizes() == output.sizes() && input_type == grad.scalar_type());
  const DType type = floatTypeOf(grad);
  const DimMask row = softmaxRow(grad, dim);
  const Expr g = readMath(grad, type);
  const Expr y = readMath(output, type);
  return tensorOf((TookLog ? g - exp(y) * sum(g, row) : (g - sum(g * y, row)) * y).to(type));
}

}  // namespace

void addSoftmax(OperatorTable& table) {
  table.lower("_softmax", softmax<false>);
  table.lower("_log_softmax", softmax<true>);
  table.lower("_softmax_backward_data", softmaxBackward<false>);
  table.lower("_log_softmax_backward_data", softmaxBackward<true>);
}

}  // namespace weft::aten
