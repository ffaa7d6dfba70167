// Views whose layouts have symbols. They record only what has to be checked. PyTorch's own kernels
// for transposing and squeezing take symbols, and come here as `as_strided`; the others would wait.

#include <ATen/TensorUtils.h>

#include "torch/lazy/postpone.h"
#include "torch/lazy/rules.h"
#include "torch/lazy/size_node.h"

namespace weft::aten {
namespace {

using c10::IValue;

Shape baseShape(const Tensor& self) {
  require(isPlainOnDevice(self));
  return shapeOf(self);
}

/// Declines if only waiting would tell.
bool decide(const Condition& condition) {
  const std::optional<bool> known = condition.known();
  if (!known) throw Declined();
  return *known;
}

Tensor aliasOf(const Tensor& self) { return lazyView(self, baseShape(self)); }

Shape shapeFrom(const Shape& base, const IValue& sizes, const IValue& strides, Size offset) {
  Shape shape{toSizes(sizes.toSymIntVector()), toSizes(strides.toSymIntVector()),
              std::move(offset)};
  const auto is_natural = [&](const Size& number) {
    return number == base.offset || std::ranges::count(base.sizes, number) > 0 ||
           std::ranges::count(base.strides, number) > 0 || decide(Condition::atLeast(number, 0));
  };
  require(shape.sizes.size() == shape.strides.size() &&
          std::ranges::all_of(shape.sizes, is_natural) &&
          std::ranges::all_of(shape.strides, is_natural) && is_natural(shape.offset));
  return shape;
}

/// Whether it fits its storage is checked when it is used.
Tensor placed(const Tensor& self, const IValue& sizes, const IValue& strides,
              const IValue& offset) {
  const Shape base = baseShape(self);
  return lazyView(self, shapeFrom(base, sizes, strides,
                                  offset.isNone() ? base.offset : toSize(offset.toSymInt())));
}

Tensor restrided(const Tensor& self, const IValue& sizes, const IValue& strides) {
  return placed(self, sizes, strides, {});
}

/// For the gradient of a write to a view.
Tensor newWithStrides(const Tensor& self, const IValue& sizes, const IValue& strides,
                      std::optional<at::ScalarType> type, const IValue& /*layout*/,
                      std::optional<c10::Device> device) {
  Shape shape = shapeFrom(baseShape(self), sizes, strides, 0);
  require(device.value_or(self.device()) == self.device() &&
          type.value_or(self.scalar_type()) == self.scalar_type() &&
          shape.strides == Shape::dense(shape.sizes, shape.memoryOrder()).strides);
  return makeTensorOrLazy(std::move(shape), self.scalar_type());
}

Tensor reshaped(const Tensor& self, const IValue& wanted) {
  const Shape base = baseShape(self);
  std::vector<Size> sizes = toSizes(wanted.toSymIntVector());
  Size given = 1;
  Size* inferred = nullptr;
  for (Size& size : sizes) {
    if (size == -1 && inferred == nullptr) {
      inferred = &size;
    } else {
      require(decide(Condition::atLeast(size, 0)));
      given = given * size;
    }
  }
  require(inferred == nullptr || given != 0);
  if (inferred != nullptr) *inferred = floorDivide(base.elementCount(), given);

  Shape shape = Shape::dense(sizes);
  if (!base.isContiguous().isKnownToHold()) {
    std::vector<c10::SymInt> numbers;
    std::ranges::transform(sizes, std::back_inserter(numbers), toSymInt);
    const auto strides = at::detail::computeStride(self.sym_sizes(), self.sym_strides(), numbers);
    if (!strides) throw Declined();
    shape.strides = toSizes(*strides);
  }
  shape.offset = base.offset;
  const Condition is_unambiguous =
      inferred == nullptr ? Condition(true) : Condition::atLeast(given, 1);
  checkLater(is_unambiguous & Condition::equal(shape.elementCount(), base.elementCount()),
             ErrorKind::Runtime, "a shape is invalid for the size of its input");
  return lazyView(self, std::move(shape));
}

Tensor expanded(const Tensor& self, const IValue& wanted) {
  const Shape base = baseShape(self);
  Shape shape{toSizes(wanted.toSymIntVector()), {}, base.offset};
  const int64_t added = shape.rank() - base.rank();
  require(added >= 0);
  for (int64_t d = 0; d < shape.rank(); ++d) {
    Size& size = shape.sizes[d];
    if (d >= added && size == -1) size = base.sizes[d - added];
    const bool is_kept = d >= added && size == base.sizes[d - added];
    require(is_kept ||
            ((d < added || base.sizes[d - added] == 1) && decide(Condition::atLeast(size, 0))));
    shape.strides.push_back(is_kept ? base.strides[d - added] : 0);
  }
  return lazyView(self, std::move(shape));
}

Tensor permuted(const Tensor& self, const Ints& order) {
  const Shape base = baseShape(self);
  require(std::ssize(order) == base.rank());
  Shape shape{{}, {}, base.offset};
  std::vector<bool> is_used(order.size());
  for (const int64_t each : order) {
    const size_t dim = wrapDim(each, base.rank());
    require(!is_used[dim]);
    is_used[dim] = true;
    shape.sizes.push_back(base.sizes[dim]);
    shape.strides.push_back(base.strides[dim]);
  }
  return lazyView(self, std::move(shape));
}

Tensor unsqueezed(const Tensor& self, int64_t wanted_dim) {
  Shape shape = baseShape(self);
  const auto dim = static_cast<int64_t>(wrapDim(wanted_dim, shape.rank() + 1));
  const Size stride = dim == shape.rank() ? 1 : shape.sizes[dim] * shape.strides[dim];
  shape.sizes.insert(shape.sizes.begin() + dim, 1);
  shape.strides.insert(shape.strides.begin() + dim, stride);
  return lazyView(self, std::move(shape));
}

Tensor selected(const Tensor& self, int64_t wanted_dim, const IValue& wanted) {
  Shape shape = baseShape(self);
  require(shape.rank() > 0);
  const auto dim = static_cast<int64_t>(wrapDim(wanted_dim, shape.rank()));
  Size index = toSize(wanted.toSymInt());
  if (!decide(Condition::atLeast(index, 0))) index = index + shape.sizes[dim];
  checkLater(Condition::atLeast(index, 0) & !Condition::atLeast(index, shape.sizes[dim]),
             ErrorKind::Index, "an index is out of bounds");
  shape.offset = shape.offset + (index * shape.strides[dim]);
  shape.sizes.erase(shape.sizes.begin() + dim);
  shape.strides.erase(shape.strides.begin() + dim);
  return lazyView(self, std::move(shape));
}

Tensor sliced(const Tensor& self, int64_t wanted_dim, const IValue& from, const IValue& to,
              const IValue& step) {
  Shape shape = baseShape(self);
  require(shape.rank() > 0 && step.isInt() && step.toInt() > 0 && step.toInt() <= Size::kMaxCount);
  const size_t dim = wrapDim(wanted_dim, shape.rank());
  const Size& size = shape.sizes[dim];
  const auto place = [&](const IValue& bound, const Size& otherwise) {
    if (bound.isNone()) return otherwise;
    const Size given = toSize(bound.toSymInt());
    if (Condition::atLeast(given, size).isKnownToHold()) return size;
    if (Condition::atLeast(size * -1, given).isKnownToHold() && given != 0) return Size(0);
    return decide(Condition::atLeast(given, 0)) ? minimum(given, size) : maximum(given + size, 0);
  };
  const Size start = place(from, 0);
  const Size end = place(to, size);
  // A start past the end selects nothing anyway, and this form is simpler.
  const Size first = from.isInt() && from.toInt() >= 0 && start != size ? from.toInt() : start;
  shape.sizes[dim] = floorDivide(maximum(end - first, 0) + (step.toInt() - 1), step.toInt());
  shape.offset = shape.offset + (start * shape.strides[dim]);
  shape.strides[dim] = shape.strides[dim] * step.toInt();
  return lazyView(self, std::move(shape));
}

Results pieces(const Tensor& self, const IValue& lengths, int64_t dim) {
  Results results;
  Size start = 0;
  for (const Size& length : toSizes(lengths.toSymIntVector())) {
    require(decide(Condition::atLeast(length, 0)));
    results.push_back(sliced(self, dim, toSymInt(start), toSymInt(start + length), 1));
    start = start + length;
  }
  require(!results.empty() && start == toSize(self.sym_size(dim)));
  return results;
}

Tensor selectBackward(const Tensor& grad, const IValue& sizes, int64_t dim, const IValue& index) {
  require(isPlainOnDevice(grad));
  const Tensor whole = grad.new_zeros_symint(sizes.toSymIntVector());
  whole.select_symint(dim, index.toSymInt()).copy_(grad);
  return whole;
}

Tensor sliceBackward(const Tensor& grad, const IValue& sizes, int64_t dim, const IValue& from,
                     const IValue& to, const IValue& step) {
  require(isPlainOnDevice(grad));
  const Tensor whole = grad.new_zeros_symint(sizes.toSymIntVector());
  whole.slice_symint(dim, from.toSymInt(), to.toSymInt(), step.toSymInt()).copy_(grad);
  return whole;
}

}  // namespace

void addLazyViews(OperatorTable& table) {
  table.compose("alias", aliasOf);
  table.compose("_reshape_alias", restrided);
  table.compose("as_strided", placed);
  table.compose("new_empty_strided", newWithStrides);
  table.compose("split_with_sizes", pieces);
  table.compose("view", reshaped);
  table.compose("_unsafe_view", reshaped);
  table.compose("expand", expanded);
  table.compose("permute", permuted);
  table.compose("unsqueeze", unsqueezed);
  table.compose("select.int", selected);
  table.compose("slice.Tensor", sliced);
  table.compose("select_backward", selectBackward);
  table.compose("slice_backward", sliceBackward);
}

}  // namespace weft::aten
