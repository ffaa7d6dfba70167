// Sums, elementwise products and softmax of COO tensors, as operators on their entries.

#include <ATen/ExpandUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/WrapDimUtilsMulti.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/full_like.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros_like.h>

#include "torch/sparse/coo.h"

namespace weft::aten {
namespace {

Tensor weighted(const Tensor& values, const Scalar& alpha) {
  require(!alpha.isComplex() && (values.is_floating_point() || alpha.isIntegral(true)));
  return alpha.equal(1) ? values : values * alpha;
}

void requireAlike(const Coo& a, const Coo& b) {
  require(a.sizes == b.sizes && a.sparseRank() == b.sparseRank() && a.sparseRank() > 0 &&
          a.values.dtype() == b.values.dtype());
}

Tensor addSparse(const Coo& a, const Coo& b, const Scalar& alpha) {
  requireAlike(a, b);
  const Tensor terms = weighted(b.values, alpha);
  if (b.isEmpty()) return a.with(a.values.clone());
  if (a.isEmpty()) return b.with(terms.clone());
  const Coo both(at::cat({a.indices, b.indices}, 1), at::cat({a.values, terms}), a.sizes, false);
  return (a.is_coalesced && b.is_coalesced ? both.coalesced() : both).tensor();
}

Tensor addInPlace(Tensor self, const Tensor& other, const Scalar& alpha) {
  const Coo terms(other);
  if (self.is_sparse()) {
    const Tensor total = addSparse(Coo(self), terms, alpha);
    setParts(self, total, partsOf(total));
    return self;
  }
  require(self.layout() == at::kStrided && isOnDevice(self) && self.sizes() == other.sizes() &&
          self.dtype() == other.dtype() && terms.sparseRank() > 0 && !hasInternalOverlap(self));
  const Tensor values = weighted(terms.values, alpha);
  return terms.isEmpty() ? self
                         : self.index_put_(terms.subscripts(), values.clone(), /*accumulate=*/true);
}

Tensor add(const Tensor& self, const Tensor& other, const Scalar& alpha) {
  if (self.is_sparse()) return addSparse(Coo(self), Coo(other), alpha);
  require(self.layout() == at::kStrided);
  return addInPlace(self.clone(at::MemoryFormat::Contiguous), other, alpha);
}

/// Spreads one number for each entry over its dense dimensions.
Tensor alongEntries(Tensor each, const Tensor& values) {
  while (each.dim() < values.dim()) each = each.unsqueeze(-1);
  return each.expand_symint(values.sym_sizes());
}

Tensor intersect(const Coo& a, const Coo& b) {
  requireAlike(a, b);
  require(!a.isEmpty() && !b.isEmpty());
  if (!a.is_coalesced || !b.is_coalesced) {
    // As in eager, the result has all the places of the one that is not coalesced, or the shorter.
    const bool keeps_a =
        b.is_coalesced || (!a.is_coalesced &&
                           TORCH_GUARD_OR_FALSE(a.values.sym_size(0).sym_lt(b.values.sym_size(0))));
    const Coo& kept = keeps_a ? a : b;
    const Coo other = (keeps_a ? b : a).coalesced();
    const Tensor is_shared = entries::find(other.indices, kept.indices, a.sparseSizes())
                                 .lt(Scalar(other.values.sym_size(0)));
    return kept.with(at::where(alongEntries(is_shared, kept.values),
                               kept.values * other.valuesAt(kept.indices),
                               kept.values.new_zeros({})));
  }
  const Tensor places = entries::find(b.indices, a.indices, a.sparseSizes());
  const Tensor shared = places.lt(Scalar(b.values.sym_size(0))).nonzero().select(1, 0);
  const Tensor products =
      a.values.index_select(0, shared) * b.values.index_select(0, places.index_select(0, shared));
  return cooTensor(a.indices.index_select(1, shared), products, a.sizes, true);
}

Tensor multiplyEntries(const Tensor& self, const Tensor& other) {
  if (self.is_sparse() && other.is_sparse()) return intersect(Coo(self), Coo(other));
  const Coo sparse(self.is_sparse() ? self : other);
  const Tensor& dense = self.is_sparse() ? other : self;
  require(dense.layout() == at::kStrided && sparse.sparseRank() > 0 && !sparse.isEmpty());
  if (dense.dim() == 0) return sparse.with(sparse.values * dense);
  require(isOnDevice(dense) && at::is_expandable_to(dense.sizes(), sparse.sizes));
  return sparse.with(sparse.values * dense.expand(sparse.sizes).index(sparse.subscripts()));
}

/// Each entry of the input gets the gradient of the place that it was added to.
Tensor sumBackward(const Tensor& grad, const Tensor& self, const Ints& dims) {
  const Coo input = Coo(self).coalesced();
  const auto is_summed = at::dim_list_to_bitset(dims, self.dim());
  std::vector<Tensor> kept_rows;
  for (int64_t d = 0; d < input.sparseRank(); ++d) {
    if (!is_summed[d]) kept_rows.push_back(input.indices.select(0, d));
  }
  require(!dims.empty() && grad.is_sparse() == !kept_rows.empty());
  Tensor values =
      kept_rows.empty() ? grad.unsqueeze(0) : Coo(grad).coalesced().valuesAt(at::stack(kept_rows));
  for (int64_t d = input.sparseRank(); d < self.dim(); ++d) {
    if (is_summed[d]) values = values.unsqueeze(d - input.sparseRank() + 1);
  }
  return cooTensor(
      input.indices.clone(),
      values.expand_symint(input.values.sym_sizes()).clone(at::MemoryFormat::Contiguous),
      input.sizes, false);
}

/// Combines the entries along one sparse dimension, and gives each the result of its line.
class Lines {
 public:
  Lines(const Coo& coo, int64_t dim)
      : lines_(entries::linesAlong(coo.indices, coo.sparseSizes(), dim)) {}

  Tensor sum(const Tensor& values) const {
    return at::zeros_like(values).index_add_(0, lines_, values).index_select(0, lines_);
  }
  Tensor max(const Tensor& values) const {
    const Tensor least = at::full_like(values, -std::numeric_limits<double>::infinity());
    return least.scatter_reduce(0, alongEntries(lines_, values), values, "amax")
        .index_select(0, lines_);
  }

 private:
  Tensor lines_;
};

Coo softmaxOperand(const Tensor& tensor) {
  const Coo coo(tensor);
  require(!isNarrowFloat(floatTypeOf(tensor)) && !coo.isEmpty());
  return coo.coalesced();
}

template <bool Logarithm>
Tensor softmax(const Tensor& self, int64_t wanted_dim, bool widens) {
  require(!widens);
  const auto dim = static_cast<int64_t>(wrapDim(wanted_dim, self.dim()));
  const Coo x = softmaxOperand(self);
  if (const int64_t dense_dim = dim - x.sparseRank() + 1; dense_dim > 0) {
    return x.with(Logarithm ? x.values.log_softmax(dense_dim) : x.values.softmax(dense_dim));
  }
  const Lines lines(x, dim);
  const Tensor shifted = x.values - lines.max(x.values);
  const Tensor total = lines.sum(shifted.exp());
  return x.with(Logarithm ? shifted - total.log() : shifted.exp() / total);
}

template <bool Logarithm>
Tensor softmaxBackward(const Tensor& grad, const Tensor& output, int64_t wanted_dim) {
  const auto dim = static_cast<int64_t>(wrapDim(wanted_dim, output.dim()));
  const Coo y = softmaxOperand(output);
  const Coo given(grad);
  requireAlike(y, given);
  const Tensor g = given.coalesced().valuesAt(y.indices);
  const Tensor terms = Logarithm ? g : g * y.values;
  const int64_t dense_dim = dim - y.sparseRank() + 1;
  const Tensor total = dense_dim > 0 ? terms.sum(dense_dim, true) : Lines(y, dim).sum(terms);
  return y.with(Logarithm ? g - (y.values.exp() * total) : y.values * (g - total));
}

}  // namespace

void addSparseArithmetic(OperatorTable& table) {
  table.compose("sub.Tensor", [](const Tensor& self, const Tensor& other, const Scalar& alpha) {
    require(self.scalar_type() != at::kBool && other.scalar_type() != at::kBool &&
            !alpha.isBoolean());
    return add(self, other, -alpha);
  });
  table.compose("add.Tensor", add);
  table.compose("add_.Tensor", addInPlace);
  table.compose("mul.Tensor", multiplyEntries);
  table.compose("_sparse_sum_backward", sumBackward);
  table.compose("_sparse_softmax", softmax<false>);
  table.compose("_sparse_log_softmax", softmax<true>);
  table.compose("_sparse_softmax_backward_data", softmaxBackward<false>);
  table.compose("_sparse_log_softmax_backward_data", softmaxBackward<true>);
}

}  // namespace weft::aten
