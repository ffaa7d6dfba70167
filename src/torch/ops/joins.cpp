// Operators that put pieces together or rearrange them: concatenation, padding, flips and rolls.

#include <ATen/native/TypeProperties.h>

#include "torch/ops/formulas.h"

namespace weft::aten {
namespace {

/// Each element of a fused concatenation pays for every piece. More are written one by one.
constexpr size_t kMaxFusedPieces = 4;

Expr concatenate(const std::vector<Expr>& pieces, size_t dim) {
  Ints sizes = pieces[0].sizes();
  sizes[dim] = 0;
  for (const Expr& piece : pieces) sizes[dim] += piece.size(dim);
  const bool fuses = pieces.size() <= kMaxFusedPieces;
  Expr result = empty(pieces[0].graph(), pieces[0].type(), sizes);
  Ints starts(sizes.size());
  const Ints strides = rowMajorStrides(sizes);
  for (const Expr& piece : pieces) {
    result = fuses ? pad(piece, result, sizes, starts)
                   : update(result, {piece.sizes(), strides, starts[dim] * strides[dim]}, piece);
    starts[dim] += piece.size(dim);
  }
  return result;
}

Tensor cat(const std::vector<Tensor>& tensors, int64_t dim) {
  require(!tensors.empty());
  const DType type = typeOf(at::native::result_type(tensors));
  std::vector<Expr> pieces;
  const Tensor* first = nullptr;
  at::MemoryFormat format = tensors[0].suggest_memory_format();
  for (const Tensor& tensor : tensors) {
    require(isOnDevice(tensor) && tensor.dim() > 0);
    if (tensor.suggest_memory_format() != format) format = at::MemoryFormat::Contiguous;
    // For historical reasons, this shape goes with any other.
    if (tensor.dim() == 1 && tensor.numel() == 0) continue;
    if (first == nullptr) first = &tensor;
    require(tensor.dim() == first->dim());
    for (int64_t d = 0; d < tensor.dim(); ++d) {
      require(std::cmp_equal(d, wrapDim(dim, tensor.dim())) || tensor.size(d) == first->size(d));
    }
    if (tensor.numel() > 0) pieces.push_back(read(tensor).to(type));
  }
  require(!pieces.empty());
  return tensorOf(concatenate(pieces, wrapDim(dim, std::ssize(pieces[0].sizes()))), format);
}

Expr narrow(Expr x, size_t dim, int64_t start, int64_t length) {
  Layout layout = x.layout();
  layout.offset += start * layout.strides[dim];
  layout.sizes[dim] = length;
  return view(x.source(), layout, x.type());
}

Tensor narrowCopy(const Tensor& self, int64_t dim, int64_t start, int64_t length) {
  // What is declined goes to a composite, for which this is an IndexError.
  TORCH_CHECK(self.dim() == 0 || dim < self.dim(), "narrow_copy() got dimension ", dim,
              " of a tensor that has ", self.dim());
  const size_t d = wrapDim(dim, self.dim());
  require(self.dim() > 0 && start >= 0 && length > 0 && length <= self.sizes()[d] - start);
  return tensorOf(narrow(read(self), d, start, length));
}

/// `padding` holds a pair for each dimension, the last dimension first. A negative one crops.
Tensor constantPad(const Tensor& self, const Ints& padding, const Scalar& value) {
  require(padding.size() % 2 == 0 && std::ssize(padding) <= 2 * self.dim());
  require(std::ranges::any_of(padding, [](int64_t width) { return width > 0; }));
  Expr x = read(self);
  Ints sizes = x.sizes();
  Ints starts(sizes.size());
  for (size_t pair = 0; 2 * pair < padding.size(); ++pair) {
    const size_t d = sizes.size() - 1 - pair;
    const int64_t before = padding[2 * pair];
    const int64_t after = padding[(2 * pair) + 1];
    const int64_t kept = sizes[d] + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
    require(kept > 0);
    x = narrow(x, d, std::max<int64_t>(-before, 0), kept);
    starts[d] = std::max<int64_t>(before, 0);
    sizes[d] += before + after;
  }
  return tensorOf(pad(x, number(value, x.type()), sizes, starts), self.suggest_memory_format());
}

/// Pads the last `Rank` dimensions by mirroring the input, or by repeating its edge.
template <size_t Rank, bool Mirrors>
Tensor edgePad(const Tensor& self, const Ints& padding) {
  require(padding.size() == 2 * Rank && (self.dim() == Rank + 1 || self.dim() == Rank + 2) &&
          self.scalar_type() != at::kBool);
  const at::MemoryFormat format = self.suggest_memory_format();
  require(self.dim() == Rank + 2 || format == at::MemoryFormat::Contiguous);
  auto [source, layout] = readStorage(self);
  std::vector<Index> indices;
  for (size_t pair = 0; pair < Rank; ++pair) {
    const size_t d = layout.rank() - 1 - pair;
    const IndexedAxis axis{layout.sizes[d], std::exchange(layout.strides[d], 0)};
    for (const int64_t width : {padding[2 * pair], padding[(2 * pair) + 1]}) {
      require(!Mirrors || width < axis.extent);
      layout.sizes[d] += width;
    }
    require(layout.sizes[d] > 0);
    const Expr at =
        coordinate(source.graph(), layout.sizes, d) - number(padding[2 * pair], DType::I64);
    const Expr last = number(axis.extent - 1, DType::I64);
    // A gather clamps its indices, which repeats the edge.
    indices.push_back({Mirrors ? last - abs(last - abs(at)) : at, axis});
  }
  return tensorOf(gather(source, layout, indices), format);
}

/// `grad` at `start` along `dim`, with zeros around it.
Tensor embedInZeros(Expr grad, const Ints& sizes, size_t dim, int64_t start) {
  Ints starts(sizes.size());
  starts[dim] = start;
  Ints expected = sizes;
  expected[dim] = grad.size(dim);
  require(grad.hasSizes(expected) && start >= 0 && start + grad.size(dim) <= sizes[dim]);
  return tensorOf(pad(grad, grad.constant(0), sizes, starts));
}

// PyTorch composes these two of a fill and a partial write, which would not fuse.

Tensor sliceBackward(const Tensor& grad, const Ints& sizes, int64_t dim, int64_t start, int64_t end,
                     int64_t step) {
  require(step == 1 && grad.dim() == std::ssize(sizes) && grad.dim() > 0);
  const size_t d = wrapDim(dim, grad.dim());
  const auto place = [&](int64_t at) {
    return std::clamp<int64_t>(at < 0 ? at + sizes[d] : at, 0, sizes[d]);
  };
  require(sizes[d] > 0 && grad.sizes()[d] == place(end) - place(start));
  return embedInZeros(read(grad), sizes, d, place(start));
}

Tensor selectBackward(const Tensor& grad, const Ints& sizes, int64_t dim, int64_t index) {
  require(grad.dim() + 1 == std::ssize(sizes));
  const size_t d = wrapDim(dim, std::ssize(sizes));
  Ints kept = grad.sizes().vec();
  kept.insert(kept.begin() + static_cast<ptrdiff_t>(d), 1);
  return embedInZeros(read(grad).reshape(kept), sizes, d, index < 0 ? index + sizes[d] : index);
}

Tensor flip(const Tensor& self, const Ints& dims) {
  require(self.dim() > 0 && !isWideUnsigned(typeOf(self)));
  auto [source, layout] = readStorage(self);
  std::vector<bool> flipped(layout.rank());
  for (const int64_t dim : dims) {
    const size_t d = wrapDim(dim, self.dim());
    require(!flipped[d]);
    flipped[d] = true;
    layout.offset += (layout.sizes[d] - 1) * layout.strides[d];
    layout.strides[d] = -layout.strides[d];
  }
  return tensorLike(self, view(source, layout, source.type()));
}

Expr rollAlong(Expr x, int64_t shift, size_t dim) {
  const int64_t size = x.size(dim);
  const int64_t moved = ((shift % size) + size) % size;
  if (moved == 0) return x;
  return concatenate({narrow(x, dim, size - moved, moved), narrow(x, dim, 0, size - moved)}, dim);
}

Tensor roll(const Tensor& self, const Ints& shifts, const Ints& dims) {
  Expr x = read(self);
  if (dims.empty()) {
    require(shifts.size() == 1);
    return tensorOf(rollAlong(x.reshape(Ints{self.numel()}), shifts[0], 0).reshape(self.sizes()));
  }
  require(shifts.size() == dims.size() && self.dim() > 0 &&
          self.suggest_memory_format() == at::MemoryFormat::Contiguous);
  for (size_t i = 0; i < dims.size(); ++i)
    x = rollAlong(x, shifts[i], wrapDim(dims[i], self.dim()));
  return tensorOf(x);
}

}  // namespace

void addJoins(OperatorTable& table) {
  table.lower("cat", cat);
  table.lower("narrow_copy", narrowCopy);
  table.lower("constant_pad_nd", constantPad);
  table.lower("reflection_pad1d", edgePad<1, true>);
  table.lower("reflection_pad2d", edgePad<2, true>);
  table.lower("reflection_pad3d", edgePad<3, true>);
  table.lower("replication_pad1d", edgePad<1, false>);
  table.lower("replication_pad2d", edgePad<2, false>);
  table.lower("replication_pad3d", edgePad<3, false>);
  table.lower("slice_backward", sliceBackward);
  table.lower("select_backward", selectBackward);
  table.lower("flip", flip);
  table.lower("roll", roll);
}

}  // namespace weft::aten
