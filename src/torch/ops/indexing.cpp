#include <ATen/ExpandUtils.h>
#include <ATen/TensorUtils.h>

#include "torch/ops/formulas.h"
#include "torch/ops/selection.h"

namespace weft::aten {
namespace {

using OptionalTensors = std::vector<std::optional<Tensor>>;

/// NumPy's advanced indexing, for integer indices.
struct AdvancedSelection : Selection {
  AdvancedSelection(const Tensor& self, const OptionalTensors& given) : Selection(self) {
    require(std::ssize(given) <= self.dim());
    std::vector<size_t> dims;
    std::vector<Geometry> geometries;
    for (size_t d = 0; d < given.size(); ++d) {
      const Tensor index = given[d].value_or(Tensor());
      if (!index.defined()) continue;
      dims.push_back(d);
      tensors.push_back(index);
      geometries.push_back({index.sizes(), index.strides()});
    }
    require(!dims.empty());
    index_sizes = broadcastSizes(geometries);

    // The indices' dimensions replace the indexed ones if those are neighbours, and else go first.
    Layout& picked = layout();
    for (size_t i = dims.size(); i-- > 0;) {
      picked.sizes.erase(picked.sizes.begin() + static_cast<ptrdiff_t>(dims[i]));
      picked.strides.erase(picked.strides.begin() + static_cast<ptrdiff_t>(dims[i]));
    }
    const auto place =
        static_cast<ptrdiff_t>(dims.back() - dims.front() + 1 == dims.size() ? dims.front() : 0);
    trailing = picked.rank() - place;
    picked.sizes.insert(picked.sizes.begin() + place, index_sizes.begin(), index_sizes.end());
    picked.strides.insert(picked.strides.begin() + place, index_sizes.size(), 0);
    for (size_t i = 0; i < dims.size(); ++i) {
      Ints sizes = tensors[i].sizes().vec();
      sizes.resize(sizes.size() + trailing, 1);
      index(dims[i], readIndex(tensors[i]).reshape(sizes), Negatives::Wrap, ErrorKind::Index);
    }
  }

  /// Eager lays the result out as a pointwise function of the picked elements and the indices.
  at::DimVector resultStrides() {
    std::vector<Layout> layouts{layout()};
    for (const Tensor& index : tensors) {
      const Layout own = Layout{index.sizes().vec(), index.strides().vec()}.expanded(index_sizes);
      // It reshapes each index, and the strides that this gives dimensions of size 1 count too.
      Ints sizes(layout().rank() - own.rank() - trailing, 1);
      sizes.insert(sizes.end(), own.sizes.begin(), own.sizes.end());
      sizes.resize(layout().rank(), 1);
      Ints strides =
          at::detail::computeStride(own.sizes, own.strides, sizes).value_or(Ints(sizes.size()));
      layouts.push_back({std::move(sizes), std::move(strides)});
    }
    std::vector<Geometry> geometries;
    geometries.reserve(layouts.size());
    for (const Layout& each : layouts) geometries.push_back({each.sizes, each.strides});
    return pointwiseStrides(layout().sizes, geometries);
  }

  std::vector<Tensor> tensors;
  at::DimVector index_sizes;
  size_t trailing = 0;
};

Expr readSameType(const Tensor& source, const Tensor& self) {
  require(source.dtype() == self.dtype());
  return read(source);
}

/// A number, or a tensor with no dimensions, as a value for `self`.
Expr fillValue(const Operand& value, const Tensor& self) {
  if (const std::optional<Scalar> known = value.hostValue()) return number(*known, typeOf(self));
  require(value.tensor()->dim() == 0);
  return read(*value.tensor()).to(typeOf(self));
}

/// A copy to scatter into. If it keeps the type, it shares the original's value until then.
Tensor contiguousCopy(const Tensor& self, DType type) { return tensorOf(read(self).to(type)); }

Tensor convertedLike(const Tensor& self, const Tensor& result) {
  return result.dtype() == self.dtype() ? result : contiguousCopy(result, typeOf(self));
}

Tensor indexSelect(const Tensor& self, int64_t dim, const Tensor& index) {
  require(self.dim() > 0);
  const size_t d = wrapDim(dim, self.dim());
  Selection selection(self);
  selection.indexAlong(d, index, errorOfIndexSelect(d));
  return tensorOf(selection.read("index out of range in self: "));
}

Tensor gatherElements(const Tensor& self, int64_t dim, const Tensor& index) {
  Selection selection(self);
  selection.indexEach(wrapDim(dim, self.dim()), index);
  return tensorOf(selection.read().reshape(index.sizes()));
}

Tensor advancedIndex(const Tensor& self, const OptionalTensors& indices) {
  AdvancedSelection selection(self, indices);
  return tensorOf(selection.read(), selection.layout().sizes, selection.resultStrides());
}

Tensor maskedFill(const Tensor& self, const Tensor& mask, const Operand& value) {
  require(mask.scalar_type() == at::kBool && at::is_expandable_to(mask.sizes(), self.sizes()) &&
          !hasInternalOverlap(self) && canWriteWhileReading(self, mask) &&
          !isWideUnsigned(typeOf(self)));
  return write(self, where(read(mask), fillValue(value, self), read(self)));
}

/// `x[mask] = number` needs no count of the mask.
Tensor fillWhere(const Tensor& self, const OptionalTensors& indices, const Tensor& value) {
  const Tensor mask = indices.back().value_or(Tensor());
  const auto first = std::ssize(indices) - 1;
  for (const auto& skipped : c10::ArrayRef(indices).slice(0, first))
    require(!skipped || !skipped->defined());
  require(first + mask.dim() <= self.dim() &&
          self.sizes().slice(first, mask.dim()) == mask.sizes() && value.dim() == 0 &&
          !hasInternalOverlap(self));
  Ints sizes = mask.sizes().vec();
  sizes.resize(self.dim() - first, 1);
  return write(self, where(read(mask).reshape(sizes), readSameType(value, self), read(self)));
}

Tensor indexPut(const Tensor& self, const OptionalTensors& indices, const Tensor& values,
                bool adds) {
  require(!indices.empty());
  const Tensor last = indices.back().value_or(Tensor());
  if (last.defined() && last.scalar_type() == at::kBool && !adds)
    return fillWhere(self, indices, values);
  // Eager refuses operands that overlap `self`.
  require(!values.is_alias_of(self));
  const AdvancedSelection selection(self, indices);
  for (const Tensor& index : selection.tensors) require(!index.is_alias_of(self));
  return selection.write(readSameType(values, self), adds ? Op::Add : kOverwrite);
}

/// The source may be larger than the index; its leading corner is used.
Expr scatteredValues(const Tensor& self, const Tensor& index, const Operand& source) {
  if (source.tensor() == nullptr) return fillValue(source, self);
  const Tensor& values = *source.tensor();
  require(values.dtype() == self.dtype() && values.dim() == index.dim());
  for (int64_t d = 0; d < index.dim(); ++d) require(index.size(d) <= values.size(d));
  auto [whole, corner] = readStorage(values);
  corner.sizes = index.sizes().vec();
  return view(whole, corner, whole.type());
}

Tensor scatterInto(const Tensor& target, int64_t dim, const Tensor& index, Expr values,
                   Op combiner) {
  Selection selection(target);
  selection.indexEach(wrapDim(dim, target.dim()), index);
  return selection.write(values, combiner);
}

template <Op Combiner>
Tensor scatterElements(const Tensor& self, int64_t dim, const Tensor& index,
                       const Operand& source) {
  // Eager combines 16-bit floats in full precision, and rounds once.
  const DType type = Combiner == kOverwrite ? typeOf(self) : mathType(typeOf(self));
  const Expr values = scatteredValues(self, index, source).to(type);
  return convertedLike(self, scatterInto(contiguousCopy(self, type), dim, index, values, Combiner));
}

Tensor scatterReduce(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                     const std::string& reduction, bool include_self) {
  static const std::map<std::string, Op> kCombiners{
      {"sum", Op::Add}, {"mean", Op::Add}, {"prod", Op::Mul}, {"amax", Op::Max}, {"amin", Op::Min}};
  const DType type = typeOf(self);
  require(kCombiners.contains(reduction) && (reduction != "mean" || type != DType::Bool));
  const Op combiner = kCombiners.at(reduction);
  const Expr values = scatteredValues(self, index, source).to(mathType(type));
  const Tensor result = contiguousCopy(self, values.type());
  if (!include_self) {
    // Any of an element's own values is as good a start for an extreme as the identity is.
    const bool is_extreme = combiner == Op::Max || combiner == Op::Min;
    scatterInto(result, dim, index,
                is_extreme ? values : values.constant(combiner == Op::Mul ? 1 : 0), kOverwrite);
  }
  scatterInto(result, dim, index, values, combiner);
  if (reduction != "mean") return convertedLike(self, result);
  const Tensor counts = tensorOf(values.constant(include_self ? 1 : 0).expand(self.sizes()));
  scatterInto(counts, dim, index, values.constant(1), Op::Add);
  const Rounding step{type};
  const Expr total = step(read(result));
  const Expr count = step(where(equal(read(counts), 0), 1, read(counts)));
  if (isFloat(type)) return tensorOf((total / count).to(type));
  return tensorOf(total / count - roundedUp(total % count, count).to(type));
}

/// The k-th selected element takes the k-th element of the source.
Tensor maskedScatter(const Tensor& self, const Tensor& mask, const Tensor& source) {
  require(mask.scalar_type() == at::kBool && at::is_expandable_to(mask.sizes(), self.sizes()) &&
          !hasInternalOverlap(self) && !isWideUnsigned(typeOf(self)));
  const Ints flat{self.numel()};
  const Expr old = read(self);
  const Expr values = readSameType(source, self);
  const Expr selected = read(mask).expand(self.sizes());
  const Expr count = scan(Op::Add, selected.reshape(flat).to(DType::I64), 0);
  const Expr picked =
      gather(values, {flat, {0}}, std::array{Index{count - 1, {source.numel(), 1}}});
  check(count > number(source.numel(), DType::I64),
        "Number of elements of source < number of ones in mask");
  return write(self, where(selected, picked.reshape(self.sizes()), old));
}

Tensor scatterSlices(const Tensor& self, int64_t dim, const Tensor& index, Expr source, Op combiner,
                     ErrorKind kind) {
  Selection selection(contiguousCopy(self, source.type()));
  selection.indexAlong(wrapDim(dim, self.dim()), index, kind);
  require(self.dim() > 0 && source.hasSizes(selection.layout().sizes));
  return convertedLike(self, selection.write(source, combiner));
}

Tensor indexAdd(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                const Scalar& alpha) {
  Expr terms = readSameType(source, self);
  const DType type = terms.type();
  const size_t d = wrapDim(dim, self.dim());
  const bool scales = !alpha.equal(1);
  if (addsByScatter(self, d, index, alpha)) {
    return scatterSlices(self, dim, index, terms.to(mathType(type)), Op::Add, ErrorKind::Runtime);
  }
  // Whether eager rounds a 16-bit product before it adds depends on the length of the slice.
  require(!scales || !leavesRoundingToLibrary(type));
  if (scales) terms = terms.to(mathType(type)) * number(alpha, mathType(type));
  return scatterSlices(self, dim, index, terms, Op::Add, ErrorKind::Index);
}

Tensor indexCopy(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source) {
  require(index.scalar_type() == at::kLong);
  return scatterSlices(self, dim, index, readSameType(source, self), kOverwrite, ErrorKind::Index);
}

Tensor indexFill(const Tensor& self, int64_t dim, const Tensor& index, const Operand& value) {
  require(index.scalar_type() == at::kLong && !index.is_alias_of(self));
  Selection selection(self);
  selection.indexAlong(wrapDim(dim, self.dim()), index, ErrorKind::Index, Negatives::Wrap);
  return selection.write(fillValue(value, self), kOverwrite);
}

}  // namespace

void addIndexing(OperatorTable& table) {
  table.lowerChecked({"index_select"}, indexSelect);
  table.lowerChecked({"gather"}, gatherElements);
  table.lowerChecked({"index.Tensor"}, advancedIndex);
  table.lowerChecked({"_index_put_impl_"}, indexPut);
  table.lower({"masked_fill_.Scalar", "masked_fill_.Tensor"}, maskedFill);
  table.lowerChecked({"scatter.src", "scatter.value"}, scatterElements<kOverwrite>);
  table.lowerChecked({"scatter_add"}, scatterElements<Op::Add>);
  table.lowerChecked({"scatter_reduce.two"}, scatterReduce);
  table.lowerChecked({"masked_scatter_"}, maskedScatter);
  table.lowerChecked({"index_add"}, indexAdd);
  table.lowerChecked({"index_copy"}, indexCopy);
  table.lowerChecked({"index_fill_.int_Scalar", "index_fill_.int_Tensor"}, indexFill);
}

}  // namespace weft::aten
