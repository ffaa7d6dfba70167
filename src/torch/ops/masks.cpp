// Operators whose results' sizes depend on data. Each waits for its count alone, and records the
// rest.

#include <ATen/ExpandUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/_index_put_impl.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/index.h>
#include <ATen/ops/stack.h>

#include "ir/compaction.h"
#include "torch/dispatch/operator_table.h"
#include "torch/ops/copies.h"
#include "torch/ops/masks.h"

namespace weft::aten {
namespace {

using OptionalTensors = std::vector<std::optional<Tensor>>;

bool isRecordable(const Tensor& tensor) {
  return isOnDevice(tensor) && tensor.numel() > 0 && elementType(tensor.scalar_type()) &&
         !isWideUnsigned(typeOf(tensor)) && !tensor.is_neg() && !tensor._is_zerotensor();
}

/// The row-major positions where `mask` holds. If their count is `presumed`, it does not wait, and
/// the count is checked instead.
Tensor positionsOf(const Tensor& mask, const char* name, std::optional<int64_t> presumed = {}) {
  const Tensor flags = mask.contiguous();
  const Tensor counts = recordAs(name, [&] { return tensorOf(countsOfBlocks(read(flags))); });
  const int64_t total = presumed ? *presumed : readSizes(counts.sum(), name)[0];
  if (total == 0) return counts.new_empty({0});
  return recordAs(name, [&] {
    if (presumed) {
      const Expr found = sum(read(counts), dimBit(0));
      check(notEqual(found, number(total, DType::I64)), found, ErrorKind::Runtime,
            "shape mismatch: a mask selects ",
            " elements, but there are values for " + std::to_string(total));
    }
    return tensorOf(positionsOfFlags(read(flags), read(counts), total));
  });
}

/// One tensor of coordinates for each dimension.
std::vector<Tensor> unravel(Tensor positions, at::IntArrayRef sizes) {
  std::vector<Tensor> coordinates(sizes.size());
  for (size_t d = sizes.size(); d-- > 1;) {
    const Tensor rest = positions.div(sizes[d], "trunc");
    coordinates[d] = positions - (rest * sizes[d]);
    positions = rest;
  }
  coordinates[0] = positions;
  return coordinates;
}

Tensor nonzero(const Tensor& self) {
  require(isRecordable(self) && self.dim() > 0);
  const Tensor positions = positionsOf(self.to(at::kBool), "aten::nonzero");
  return at::stack(unravel(positions, self.sizes())).t();
}

Tensor maskedSelect(const Tensor& self, const Tensor& mask) {
  require(isRecordable(self) && isRecordable(mask) && mask.scalar_type() == at::kBool &&
          at::are_expandable(self.sizes(), mask.sizes()));
  const Ints sizes = at::infer_size(self.sizes(), mask.sizes());
  return self.expand(sizes).reshape(-1).index_select(
      0, positionsOf(mask.expand(sizes), "aten::masked_select"));
}

bool hasMask(Arguments arguments) { return std::ranges::any_of(arguments[1].toListRef(), isMask); }

/// Replaces each mask by the coordinates that it selects.
c10::List<std::optional<Tensor>> withoutMasks(const Tensor& self, const OptionalTensors& indices,
                                              const char* name,
                                              std::optional<int64_t> presumed = {}) {
  require(isRecordable(self));
  c10::List<std::optional<Tensor>> result;
  for (const std::optional<Tensor>& index : indices) {
    if (!index || !isMask(*index)) {
      result.push_back(index);
      continue;
    }
    const auto first = static_cast<int64_t>(result.size());
    require(index->dim() > 0 && first + index->dim() <= self.dim() &&
            self.sizes().slice(first, index->dim()) == index->sizes());
    const std::vector<Tensor> coordinates =
        index->is_cpu() ? index->nonzero().unbind(1)
                        : unravel(positionsOf(*index, name, presumed), index->sizes());
    for (const Tensor& each : coordinates) result.push_back(each);
  }
  return result;
}

Tensor indexByMasks(const Tensor& self, const OptionalTensors& indices) {
  return at::index(self, withoutMasks(self, indices, "aten::index"));
}

/// The size of the values along a lone mask, which is its count unless they broadcast.
std::optional<int64_t> countOfValues(const Tensor& self, const OptionalTensors& indices,
                                     const Tensor& values) {
  const auto is_given = [](const std::optional<Tensor>& index) {
    return index && index->defined();
  };
  if (std::ranges::count_if(indices, is_given) != 1) return std::nullopt;
  const auto mask = std::ranges::find_if(indices, is_given);
  const int64_t trailing = self.dim() - (mask - indices.begin()) - (*mask)->dim();
  if (trailing < 0 || values.dim() <= trailing) return std::nullopt;
  const int64_t count = values.size(values.dim() - trailing - 1);
  return count > 1 && count <= (*mask)->numel() ? std::optional(count) : std::nullopt;
}

Tensor putByMasks(Tensor self, const OptionalTensors& indices, const Tensor& values, bool adds) {
  require(!values.is_alias_of(self));
  return at::_index_put_impl_(
      self, withoutMasks(self, indices, "aten::index_put_", countOfValues(self, indices, values)),
      // Eager fills with a lone value, whatever its type.
      values.numel() == 1 && !adds ? values.to(self.scalar_type()) : values, adds);
}

Results unique(const Tensor& self, bool /*sorted*/, bool gives_inverse, bool gives_counts) {
  require(isRecordable(self) && self.scalar_type() != at::kBool);
  const Runs runs(self.reshape(-1));
  const Tensor starts = positionsOf(runs.is_first, "aten::unique");
  const Tensor none = starts.new_empty({0});
  const auto counts = [&] {
    return at::cat({starts.slice(0, 1), starts.new_full({1}, self.numel())}) - starts;
  };
  return {runs.sorted.index_select(0, starts),
          gives_inverse || gives_counts ? runs.numbers().view(self.sizes()) : none,
          gives_counts ? counts() : none.clone()};
}

Results uniqueWithoutCounts(const Tensor& self, bool sorted, bool gives_inverse) {
  Results results = unique(self, sorted, gives_inverse, false);
  results.pop_back();
  return results;
}

Tensor bincount(const Tensor& self, const Tensor& weights, int64_t least) {
  require(isRecordable(self) && self.dim() == 1 && at::isIntegralType(self.scalar_type(), false) &&
          least >= 0 &&
          (!weights.defined() || (isRecordable(weights) && weights.sizes() == self.sizes())));
  const Tensor bins = self.to(at::kLong);
  const Ints range = readSizes(at::stack({bins.min(), bins.max()}), "aten::bincount");
  require(range[0] >= 0 && range[1] < std::numeric_limits<int32_t>::max());
  const Tensor terms = !weights.defined()                    ? bins.new_ones(bins.sizes())
                       : weights.scalar_type() == at::kFloat ? weights
                                                             : weights.to(at::kDouble);
  return terms.new_zeros({std::max(range[1] + 1, least)}).index_add_(0, bins, terms);
}

Tensor repeatInterleave(const Tensor& repeats, std::optional<int64_t> presumed) {
  constexpr const char* kName = "aten::repeat_interleave";
  require(isRecordable(repeats) && repeats.dim() == 1 &&
          (repeats.scalar_type() == at::kLong || repeats.scalar_type() == at::kInt));
  const Tensor counts = repeats.to(at::kLong);
  const Ints facts =
      presumed ? Ints{*presumed, 0} : readSizes(at::stack({counts.sum(), counts.min()}), kName);
  require(facts[0] > 0 && facts[1] >= 0);
  return recordAs(kName, [&] {
    const Expr each = read(counts);
    if (presumed) {
      check(each < 0, "repeats can not be negative");
      const Expr total = sum(each, dimBit(0));
      check(notEqual(total, number(*presumed, DType::I64)), total, ErrorKind::Runtime,
            "the repeats add up to ", ", but output_size is " + std::to_string(*presumed));
    }
    return tensorOf(runOfEach(facts[0], scan(Op::Add, each, 0) - each).to(typeOf(repeats)));
  });
}

Tensor searchShape(const Tensor& sorted, const Tensor& self, bool gives_int32) {
  require(sorted.dim() == 1 && isOnDevice(self) && sorted.dtype() == self.dtype());
  return makeTensor(self.sizes(), rowMajorStrides(self.sizes()),
                    gives_int32 ? at::kInt : at::kLong);
}

}  // namespace

bool isMask(const c10::IValue& index) {
  return index.isTensor() && index.toTensor().defined() &&
         index.toTensor().scalar_type() == at::kBool;
}

bool putsThroughMask(Arguments arguments) {
  const auto indices = arguments[1].toListRef();
  const auto is_absent = [](const c10::IValue& index) {
    return index.isNone() || !index.toTensor().defined();
  };
  return hasMask(arguments) &&
         (arguments[2].toTensor().dim() > 0 || arguments[3].toBool() ||
          !std::ranges::all_of(indices.slice(0, indices.size() - 1), is_absent));
}

Runs::Runs(const Tensor& keys) {
  std::tie(sorted, order) = keys.sort(/*stable=*/std::optional(true), 0);
  is_first = at::cat({keys.new_ones({1}, at::kBool), sorted.slice(0, 1) != sorted.slice(0, 0, -1)});
}

Tensor Runs::numbers() const {
  return order.new_empty(order.sizes()).index_copy_(0, order, is_first.cumsum(0) - 1);
}

void addMasks(OperatorTable& table) {
  table.compose("nonzero", nonzero);
  table.compose("masked_select", maskedSelect);
  table.compose("index.Tensor", indexByMasks, hasMask);
  table.compose("_index_put_impl_", putByMasks, putsThroughMask);
  table.compose("_unique", uniqueWithoutCounts);
  table.compose("_unique2", unique);
  table.compose("bincount", bincount);
  table.compose("repeat_interleave.Tensor", repeatInterleave);
  table.shapeRule("searchsorted.Tensor", searchShape);
}

}  // namespace weft::aten
