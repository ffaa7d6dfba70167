#pragma once

#include <ATen/ExpandUtils.h>

#include "torch/dispatch/lowering.h"
#include "torch/ops/copies.h"

namespace weft::aten {

enum class Negatives : bool { Refused, Wrap };

/// Eager has a kernel for dimension 1 alone, with an error of its own.
constexpr ErrorKind errorOfIndexSelect(size_t dim) {
  return dim == 1 ? ErrorKind::Runtime : ErrorKind::Index;
}

/// Whether eager's `index_add` calls `scatter_add`, which has its own precision and error.
inline bool addsByScatter(const Tensor& self, size_t dim, const Tensor& index,
                          const Scalar& alpha) {
  return alpha.equal(1) && self.dim() > 1 && (dim == 0 || std::cmp_equal(dim + 1, self.dim())) &&
         index.scalar_type() == at::kLong;
}

/// The elements of a tensor that indices pick out, to be read or written. Nothing is checked until
/// then, so that a lowering can still decline.
class Selection {
 public:
  explicit Selection(const Tensor& self) : self_(self) {
    require(!isWideUnsigned(typeOf(self)));
    std::tie(source_, layout_) = readStorage(self);
    if (self.dim() == 0) layout_ = {{1}, {1}, layout_.offset};
    own_ = layout_;
  }

  Layout& layout() { return layout_; }

  /// Indexes dimension `dim` of the tensor with `positions`, which broadcast against `layout()`.
  void index(size_t dim, Expr positions, Negatives negatives, ErrorKind kind) {
    const int64_t extent = own_.sizes[dim];
    const Expr limit = number(extent, DType::I64);
    const Expr wrapped = negatives == Negatives::Wrap
                             ? where(positions < 0, positions + limit, positions)
                             : positions;
    indices_.push_back({wrapped, {extent, own_.strides[dim]}});
    const Expr lowest = negatives == Negatives::Wrap ? -limit : limit.constant(0);
    checks_.push_back({(positions < lowest) | (positions >= limit), positions, kind, dim});
  }

  /// Replaces dimension `dim` by the entries of a one-dimensional `index`.
  void indexAlong(size_t dim, const Tensor& index, ErrorKind kind,
                  Negatives negatives = Negatives::Refused) {
    require(index.dim() <= 1 && isOnDevice(index));
    Ints sizes(layout_.rank(), 1);
    sizes[dim] = layout_.sizes[dim] = index.numel();
    layout_.strides[dim] = 0;
    this->index(dim, readIndex(index).reshape(sizes), negatives, kind);
  }

  /// As `gather` does: `index` has an entry for each element that is picked.
  void indexEach(size_t dim, const Tensor& index) {
    const Ints sizes = index.dim() == 0 ? Ints{1} : index.sizes().vec();
    require(sizes.size() == layout_.rank() && isOnDevice(index));
    for (size_t d = 0; d < sizes.size(); ++d) require(d == dim || sizes[d] <= layout_.sizes[d]);
    layout_.sizes = sizes;
    layout_.strides[dim] = 0;
    this->index(dim, readIndex(index).reshape(sizes), Negatives::Refused, ErrorKind::Runtime);
  }

  /// An error's message starts with `lead`.
  Expr read(const char* lead = "") const {
    recordChecks(lead);
    return gather(source_, layout_, indices_);
  }

  Tensor write(Expr value, Op combiner) const {
    require(!hasInternalOverlap(self_) && at::is_expandable_to(value.sizes(), layout_.sizes));
    recordChecks();
    Storage& storage = storageOf(self_);
    recorder().assign(storage, scatter(recorder().contents(storage, value.type()), layout_,
                                       indices_, value, combiner));
    return self_;
  }

  static Expr readIndex(const Tensor& index) {
    require(index.scalar_type() == at::kLong || index.scalar_type() == at::kInt);
    return aten::read(index.is_cpu() && index.dim() > 0 ? upload(index) : index).to(DType::I64);
  }

 private:
  struct RangeCheck {
    Expr failed;
    Expr positions;
    ErrorKind kind;
    size_t dim;
  };

  void recordChecks(const std::string& lead = "") const {
    for (const auto& [failed, positions, kind, dim] : checks_) {
      check(failed, positions, kind, lead + "index ",
            " is out of bounds for dimension " + std::to_string(dim) + " with size " +
                std::to_string(own_.sizes[dim]));
    }
  }

  Tensor self_;
  Expr source_;
  Layout own_;
  Layout layout_;
  std::vector<Index> indices_;
  std::vector<RangeCheck> checks_;
};

}  // namespace weft::aten
