#pragma once

#include "torch/dispatch/operator_table.h"
#include "torch/sparse/entries.h"
#include "torch/sparse/parts.h"

namespace weft::aten {

/// A COO tensor, taken apart. Its count of entries may be a symbol.
struct Coo {
  /// Declines anything else, and types that kernels cannot compute with.
  explicit Coo(const Tensor& tensor);
  Coo(Tensor indices, Tensor values, Ints sizes, bool is_coalesced);

  int64_t sparseRank() const { return std::ssize(sizes) - (values.dim() - 1); }
  at::IntArrayRef sparseSizes() const { return at::IntArrayRef(sizes).slice(0, sparseRank()); }
  /// Whether it is known to have no entries.
  bool isEmpty() const { return TORCH_GUARD_OR_FALSE(values.sym_size(0).sym_eq(0)); }

  Coo coalesced() const;
  Tensor tensor() const { return cooTensor(indices, values, sizes, is_coalesced); }
  /// A new tensor with the same places.
  Tensor with(const Tensor& new_values) const;

  /// Its indices, checked, as one would index a dense tensor.
  c10::List<std::optional<Tensor>> subscripts() const;
  /// Its values at other indices, or zeros. It must be coalesced.
  Tensor valuesAt(const Tensor& wanted) const;

  Tensor indices;
  Tensor values;
  Ints sizes;
  bool is_coalesced;
};

/// These give a `composition` for each operator, as for `OperatorTable::compose`.
void addSparseStructure(OperatorTable& table);
void addSparseArithmetic(OperatorTable& table);
void addSparseProducts(OperatorTable& table);

}  // namespace weft::aten
