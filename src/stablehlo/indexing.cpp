#include "stablehlo/indexing.h"

#include <algorithm>

#include "stablehlo/arithmetic.h"
#include "stablehlo/reductions.h"
#include "stablehlo/views.h"

namespace weft::stablehlo {
namespace {

/// A value without the dimensions that it is only broadcast along.
struct Varying {
  explicit Varying(Value whole) {
    const bool repeats = whole.origin().kind == Origin::Kind::Broadcast;
    const Value source = repeats ? whole.origin().source : whole;
    for (size_t d = 0; d < source.rank(); ++d) {
      if (source.sizes()[d] > 1) dims.push_back(repeats ? whole.origin().places[d] : d);
    }
    value = reshape(source, inOrder(whole.sizes(), dims));
  }

  Value value;
  Ints dims;
};

/// What a gather and a scatter both have to say of the places that they touch.
///
/// A dimension of the layout is either *listed*, with an entry of the indices for each of its
/// places, or it runs along a *window*: a stretch of one dimension of the operand.
class Addressing {
 public:
  /// With `lists_repeats`, a dimension that does not move is listed. If not, it is left out.
  Addressing(Value operand, const Layout& layout, std::span<const Displacement> displacements,
             bool lists_repeats)
      : builder_(operand.builder()),
        sizes_(layout.sizes),
        type_(indexTypeFor(product(operand.sizes()))) {
    Layout with_axes = layout;
    for (const auto& [value, axis] : displacements) {
      with_axes.insert(with_axes.rank(), axis.extent, axis.stride);
      displacements_.emplace_back(value);
    }
    const Cells cells = cellsOf(with_axes, operand.sizes());
    extents = extentsOf(cells);
    findListed(cells, layout, lists_repeats);

    Values components;
    dims = listed_;
    for (int64_t c = 0; c < std::ssize(cells); ++c) {
      const Cell& cell = cells[c];
      const bool is_window = isLine(cell) && placeOf(cell.walks[0].dim) < 0;
      window_sizes.push_back(is_window ? cell.walks[0].count : 1);
      if (is_window) {
        dims.push_back(cell.walks[0].dim);
      } else if (isLine(cell) && cell.walks[0].count == cell.extent) {
        operand_batch_.push_back(c);
        index_batch_.push_back(placeOf(cell.walks[0].dim));
        continue;
      } else {
        collapsed_.push_back(c);
      }
      if (is_window && cell.start == 0) continue;
      indexed_.push_back(c);
      components.push_back(componentFor(cell, is_window));
    }
    // There has to be an index, if only a zero for a further dimension.
    if (components.empty()) {
      indexed_ = {std::ssize(extents)};
      collapsed_.push_back(indexed_[0]);
      extents.push_back(1);
      window_sizes.push_back(1);
      components.push_back(componentFor({}, true));
    }
    indices = concatenate(components, listed_.size());
  }

  /// `words` name the lists, in StableHLO's order.
  std::string numbers(const std::array<std::string_view, 5>& words) const {
    Ints windows = identityOrder(dims.size());
    windows.erase(windows.begin(), windows.begin() + std::ssize(listed_));
    const std::array lists{windows, collapsed_, operand_batch_, index_batch_, indexed_};
    std::string text;
    for (size_t i = 0; i < lists.size(); ++i) {
      if (!lists[i].empty()) text.append(words[i]).append(" = [" + listOf(lists[i]) + "], ");
    }
    return text + "index_vector_dim = " + std::to_string(listed_.size());
  }

  Ints listedSizes() const { return inOrder(sizes_, listed_); }

  /// The shape that the operand has to be given, and how much of each dimension one entry takes.
  Ints extents;
  Ints window_sizes;
  /// The layout's, in the order in which the operation has them: the listed ones, and then the
  /// windows.
  Ints dims;
  Value indices;

 private:
  bool isOfLayout(const Cell::Walk& walk) const { return walk.dim < std::ssize(sizes_); }
  /// Whether all that moves along it is one dimension of the layout, place by place.
  bool isLine(const Cell& cell) const {
    return cell.walks.size() == 1 && isOfLayout(cell.walks[0]) && cell.walks[0].step == 1 &&
           !cell.walks[0].is_reversed;
  }
  /// Among the listed dimensions, or negative.
  int64_t placeOf(int64_t dim) const {
    const auto found = std::ranges::find(listed_, dim);
    return found == listed_.end() ? -1 : found - listed_.begin();
  }

  void findListed(const Cells& cells, const Layout& layout, bool lists_repeats) {
    std::vector<bool> is_listed(layout.rank());
    for (const Cell& cell : cells) {
      for (const Cell::Walk& walk : cell.walks) {
        if (isOfLayout(walk)) {
          is_listed[walk.dim] = is_listed[walk.dim] || !isLine(cell);
          continue;
        }
        for (const int64_t d : displacements_[walk.dim - layout.rank()].dims) is_listed[d] = true;
      }
    }
    for (int64_t d = 0; d < std::ssize(sizes_); ++d) {
      if (is_listed[d] || (lists_repeats && sizes_[d] > 1 && layout.strides[d] == 0))
        listed_.push_back(d);
    }
  }

  /// Where each entry starts along a cell.
  Value componentFor(const Cell& cell, bool is_window) const {
    Ints sizes = listedSizes();
    sizes.push_back(1);
    std::optional<Value> sum;
    for (const Cell::Walk& walk : is_window ? std::vector<Cell::Walk>() : cell.walks) {
      Value term = isOfLayout(walk) ? coordinates(builder_, {type_, sizes}, placeOf(walk.dim))
                                    : displacementFor(walk, sizes);
      if (walk.is_reversed) term = integerLike(term, walk.count - 1) - term;
      if (walk.step != 1) term = term * integerLike(term, walk.step);
      sum = sum ? *sum + term : term;
    }
    const Value start = literal(builder_, type_, cell.start);
    return !sum ? expand(start, sizes) : cell.start == 0 ? *sum : *sum + start;
  }

  Value displacementFor(const Cell::Walk& walk, const Ints& sizes) const {
    const Varying& index = displacements_[walk.dim - sizes_.size()];
    Ints places;
    for (const int64_t dim : index.dims) places.push_back(placeOf(dim));
    return broadcast(convert(clampIndex(index.value, walk.count), type_), sizes, places);
  }

  Builder& builder_;
  Ints sizes_;
  DType type_;
  std::vector<Varying> displacements_;
  Ints listed_;
  // Dimensions of the operand.
  Ints collapsed_;
  Ints indexed_;
  /// These go with the listed dimensions in `index_batch_`.
  Ints operand_batch_;
  Ints index_batch_;
};

Value gatherAt(Value operand, const Addressing& places, const Ints& sizes) {
  const std::string numbers =
      places.numbers({"offset_dims", "collapsed_slice_dims", "operand_batching_dims",
                      "start_indices_batching_dims", "start_index_map"});
  return operand.builder().add("gather", {reshape(operand, places.extents), places.indices},
                               {operand.element(), inOrder(sizes, places.dims)},
                               "dimension_numbers = #stablehlo.gather<" + numbers + ">, " +
                                   arrayAttribute("slice_sizes", places.window_sizes));
}

Value scatterAt(Value base, const Addressing& places, Value value, Op combiner) {
  const std::string numbers =
      places.numbers({"update_window_dims", "inserted_window_dims", "input_batching_dims",
                      "scatter_indices_batching_dims", "scatter_dims_to_operand_dims"});
  const Value operand = reshape(base, places.extents);
  Builder& builder = base.builder();
  const Value result = builder.add(
      "scatter", {operand, places.indices, collect(value, places.dims)}, {&operand.type(), 1},
      "scatter_dimension_numbers = #stablehlo.scatter<" + numbers + '>',
      {combining(builder, combiner, base.element())})[0];
  return reshape(result, base.sizes());
}

}  // namespace

Value gather(Value source, const Layout& layout, std::span<const Displacement> indices) {
  source = unshaped(source);
  const Addressing places(source, layout, indices, /*lists_repeats=*/false);
  return spread(gatherAt(source, places, layout.sizes), places.dims, layout.sizes);
}

Value scatter(Value base, const Layout& region, std::span<const Displacement> indices, Value value,
              Op combiner, bool keeps_order) {
  base = unshaped(base);
  const Addressing places(base, region, indices, /*lists_repeats=*/true);
  if (combiner != kOverwrite || !keeps_order || product(places.listedSizes()) == 1)
    return scatterAt(base, places, value, combiner);
  // The latest position that lands on each element is the same in any order.
  const int64_t count = product(region.sizes);
  const Value order = positions(base.builder(), {indexTypeFor(count), region.sizes});
  const Value latest =
      scatterAt(expand(integerLike(order, -1), base.sizes()), places, order, Op::Max);
  const Displacement pick{latest, {count, 1}};
  return choose(compare("GE", latest, integerLike(latest, 0)),
                gather(value, {base.sizes(), Ints(base.rank())}, {&pick, 1}), base);
}

}  // namespace weft::stablehlo
