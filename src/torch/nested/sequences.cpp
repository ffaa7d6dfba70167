#include "torch/nested/sequences.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include <numeric>

#include "torch/nested/parts.h"
#include "torch/ops/copies.h"

namespace weft::aten {
namespace {

Ints lengthsOf(const Tensor& nested) {
  require(nested.dim() >= 2 && nested.numel() > 0 && nested.is_contiguous());
  const auto sizes = sizeTableOf(nested).accessor<int64_t, 2>();
  Ints lengths;
  for (int64_t i = 0; i < sizes.size(0); ++i) {
    for (int64_t d = 1; d < sizes.size(1); ++d) require(sizes[i][d] == sizes[0][d]);
    lengths.push_back(sizes[i][0]);
  }
  return lengths;
}

Tensor uploaded(at::IntArrayRef numbers) { return upload(at::tensor(numbers)); }

}  // namespace

Sequences::Sequences(Ints lengths)
    : lengths_(std::move(lengths)), total_(std::reduce(lengths_.begin(), lengths_.end())) {
  require(total_ > 0);
}

Sequences::Sequences(const Tensor& nested) : Sequences(lengthsOf(nested)) {}

Tensor Sequences::rowsOfNested(const Tensor& nested) const {
  Ints sizes{total_};
  for (int64_t d = 2; d < nested.dim(); ++d) sizes.push_back(nested.size(d));
  return elementsOf(nested).view(sizes);
}

Tensor Sequences::rowsOfPadded(const Tensor& padded) const {
  Ints places;
  for (int64_t i = 0; i < std::ssize(lengths_); ++i) {
    for (int64_t row = 0; row < lengths_[i]; ++row) places.push_back((i * padded.size(1)) + row);
  }
  return padded.flatten(0, 1).index_select(0, uploaded(places));
}

Tensor Sequences::nested(const Tensor& rows) const {
  Ints table;
  for (const int64_t length : lengths_) {
    table.push_back(length);
    table.insert(table.end(), rows.sizes().begin() + 1, rows.sizes().end());
  }
  return nestedOf(rows, at::tensor(at::IntArrayRef(table)).view({-1, rows.dim()}));
}

Tensor Sequences::padded(const Tensor& rows, int64_t length) const {
  Ints places;
  int64_t start = 0;
  for (const int64_t own : lengths_) {
    const int64_t last = std::max<int64_t>(start + own - 1, 0);
    for (int64_t row = 0; row < length; ++row) places.push_back(std::min(start + row, last));
    start += own;
  }
  return rows.index_select(0, uploaded(places)).unflatten(0, {std::ssize(lengths_), length});
}

Tensor Sequences::padding(int64_t length) const {
  const Tensor lengths = uploaded(lengths_);
  return at::arange(length, lengths.options()).ge(lengths.unsqueeze(1));
}

}  // namespace weft::aten
