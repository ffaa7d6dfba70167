// Sorts, for a compiler that has them. On any other target they are library calls.

#include "ir/sorting.h"

#include "torch/device/selection.h"
#include "torch/ops/formulas.h"

namespace weft::aten {
namespace {

bool isSortRecorded(Arguments /*arguments*/) { return capabilities().compiles_whole_graphs; }

std::array<Expr, 2> sortedAlong(const Tensor& self, int64_t dim, bool is_descending) {
  require(self.dim() > 0 && !isWideUnsigned(typeOf(self)));
  return sorted(read(self), {static_cast<int64_t>(wrapDim(dim, self.dim())), is_descending});
}

Results stableSort(const Tensor& self, std::optional<bool> /*stable*/, int64_t dim,
                   bool is_descending) {
  const auto [values, positions] = sortedAlong(self, dim, is_descending);
  const Ints strides = stridesLike(self);
  return {tensorOf(values, self.sizes(), strides), tensorOf(positions, self.sizes(), strides)};
}

/// Of equal elements, eager takes any. This takes the first.
Results topK(const Tensor& self, int64_t count, int64_t dim, bool takes_largest) {
  require(self.dim() > 0 && self.scalar_type() != at::kBool);
  const size_t along = wrapDim(dim, self.dim());
  require(count > 0 && count <= self.sizes()[along]);
  Layout head = Layout::rowMajor(self.sizes().vec());
  head.sizes[along] = count;
  Results results;
  for (const Expr& all : sortedAlong(self, dim, takes_largest))
    results.push_back(tensorOf(view(all, head, all.type())));
  return results;
}

}  // namespace

void addSorting(OperatorTable& table) {
  table.lowerIf("sort.stable", isSortRecorded, stableSort);
  table.lowerIf("topk", isSortRecorded, topK);
}

}  // namespace weft::aten
