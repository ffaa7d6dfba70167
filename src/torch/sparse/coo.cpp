// COO tensors, and the operators that move their entries without computing new ones.

#include "torch/sparse/coo.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "torch/lazy/possible_aliases.h"

namespace weft::aten {
namespace {

/// Shares the memory and the version of a tensor, but not its place in autograd's graph.
Tensor detached(const Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return Tensor(impl.shallow_copy_and_detach(impl.version_counter(), true));
}

Tensor construct(int64_t sparse_rank, int64_t dense_rank, const Ints& sizes, const Tensor& indices,
                 const Tensor& values, std::optional<at::ScalarType> type,
                 const c10::IValue& /*layout*/, const c10::IValue& /*device*/,
                 const c10::IValue& /*pinned*/, std::optional<bool> is_coalesced) {
  require(isOnDevice(indices) && isOnDevice(values) && indices.dim() == 2 &&
          indices.sym_size(0) == sparse_rank && values.dim() == dense_rank + 1 &&
          std::ssize(sizes) == sparse_rank + dense_rank &&
          type.value_or(values.scalar_type()) == values.scalar_type());
  Tensor tensor = cooTensor(detached(indices), detached(values), sizes, false);
  if (is_coalesced == true) tensor._coalesced_(true);
  if (is_coalesced == false) declareCoalescedBelow(tensor, 0);
  return tensor;
}

Tensor cloneEntries(const Tensor& self, std::optional<at::MemoryFormat> format) {
  require(!format);
  const Coo coo(self);
  Tensor copy = sparseLike(self, {coo.indices.clone(), coo.values.clone()});
  if (!coo.is_coalesced) declareCoalescedBelow(copy, coalescedBelow(self));
  return copy;
}

Tensor coalesce(const Tensor& self) { return Coo(self).coalesced().tensor(); }

Tensor toDense(const Tensor& self, std::optional<at::ScalarType> type) {
  const Coo coo(self);
  require(!type && coo.sparseRank() > 0);
  Tensor dense = coo.values.new_zeros(coo.sizes);
  return coo.isEmpty() ? dense
                       : dense.index_put_(coo.subscripts(), coo.values, /*accumulate=*/true);
}

Tensor fromDense(const Tensor& self, int64_t sparse_rank) {
  require(self.layout() == at::kStrided && sparse_rank > 0 && sparse_rank <= self.dim() &&
          self.numel() > 0 && !isWideUnsigned(typeOf(self)));
  Tensor is_kept = self.to(at::kBool);
  if (sparse_rank < self.dim()) is_kept = is_kept.flatten(sparse_rank).any(-1);
  const Tensor indices = is_kept.nonzero().t();
  c10::List<std::optional<Tensor>> subscripts;
  for (int64_t d = 0; d < sparse_rank; ++d) subscripts.push_back(indices.select(0, d));
  return cooTensor(indices.clone(), self.index(subscripts), self.sizes(), true);
}

Tensor fromDenseInLayout(const Tensor& self, std::optional<at::Layout> layout,
                         const c10::IValue& blocks, std::optional<int64_t> dense_rank) {
  require(layout.value_or(at::kSparse) == at::kSparse && blocks.isNone());
  return fromDense(self, self.dim() - dense_rank.value_or(0));
}

Tensor transpose(const Tensor& self, int64_t first, int64_t second) {
  Coo coo(self);
  const auto a = static_cast<int64_t>(wrapDim(first, self.dim()));
  const auto b = static_cast<int64_t>(wrapDim(second, self.dim()));
  require(a != b && std::max(a, b) < coo.sparseRank() && !coo.isEmpty());
  std::swap(coo.sizes[a], coo.sizes[b]);
  // A flip stays a view of the indices, beside which a product keeps their order by columns.
  Tensor indices = coo.indices.flip(0);
  if (coo.sparseRank() > 2) {
    std::vector<Tensor> rows = coo.indices.unbind();
    std::swap(rows[a], rows[b]);
    indices = at::stack(rows);
  }
  Tensor transposed = cooTensor(indices, coo.values.clone(), coo.sizes, false);
  // Eager keeps the flag only if there are no entries.
  declareCoalescedBelow(transposed, std::min<int64_t>(coalescedBelow(self), 1));
  return transposed;
}

Tensor transposeMatrix(const Tensor& self) {
  require(self.dim() == 2);
  return transpose(self, 0, 1);
}

Tensor pickByMask(const Tensor& self, const Tensor& mask) {
  const Coo places(mask);
  require(self.sizes() == mask.sizes() && isOnDevice(self) && places.sparseRank() > 0 &&
          !places.isEmpty());
  if (self.layout() == at::kStrided) return places.with(self.index(places.subscripts()));
  const Coo source(self);
  require(source.sparseRank() == places.sparseRank());
  return places.with(source.coalesced().valuesAt(places.indices));
}

}  // namespace

Coo::Coo(const Tensor& tensor) {
  require(tensor.is_sparse() && isOnDevice(tensor) && !isWideUnsigned(typeOf(tensor)) &&
          tensor.numel() > 0);
  const std::vector<Tensor> parts = partsOf(tensor);
  *this = {parts[0], parts[1], tensor.sizes().vec(), tensor.is_coalesced()};
}

Coo::Coo(Tensor indices, Tensor values, Ints sizes, bool is_coalesced)
    : indices(std::move(indices)),
      values(std::move(values)),
      sizes(std::move(sizes)),
      is_coalesced(is_coalesced) {}

Coo Coo::coalesced() const {
  if (is_coalesced) return *this;
  auto [places, sums] = entries::coalesced(indices, values, sparseSizes());
  return {std::move(places), std::move(sums), sizes, true};
}

Tensor Coo::with(const Tensor& new_values) const {
  return cooTensor(indices.clone(), new_values, sizes, is_coalesced);
}

c10::List<std::optional<Tensor>> Coo::subscripts() const {
  const Tensor safe = entries::checked(indices, sparseSizes());
  c10::List<std::optional<Tensor>> rows;
  for (int64_t d = 0; d < sparseRank(); ++d) rows.push_back(safe.select(0, d));
  return rows;
}

Tensor Coo::valuesAt(const Tensor& wanted) const {
  Ints one(sizes.begin() + sparseRank(), sizes.end());
  one.insert(one.begin(), 1);
  return at::cat({values, values.new_zeros(one)})
      .index_select(0, entries::find(indices, wanted, sparseSizes()));
}

void addSparseStructure(OperatorTable& table) {
  table.compose("_sparse_coo_tensor_with_dims_and_tensors", construct);
  table.compose("clone", cloneEntries);
  table.compose("_coalesce", coalesce);
  table.compose("_to_dense", toDense);
  table.compose("_to_sparse", fromDenseInLayout);
  table.compose("_to_sparse.sparse_dim", fromDense);
  table.compose("transpose.int", transpose);
  table.compose("t", transposeMatrix);
  table.compose("sparse_mask", pickByMask);
}

}  // namespace weft::aten
