#include "stablehlo/views.h"

#include <algorithm>

#include "stablehlo/indexing.h"

namespace weft::stablehlo {
namespace {

/// Windows with up to so many taps, or positions, are that many slices.
constexpr int64_t kMaxSlices = 32;

Ints withDimensionSplit(Ints sizes, size_t dim, int64_t outer, int64_t inner) {
  sizes[dim] = inner;
  sizes.insert(sizes.begin() + static_cast<ptrdiff_t>(dim), outer);
  return sizes;
}

/// Whether `unfold` can do them.
bool canUnfold(std::span<const Cell::Walk> walks) {
  if (walks.size() <= 1) return true;
  if (reachOf(walks.subspan(1)) < walks[0].step) return canUnfold(walks.subspan(1));
  return walks.size() == 2 && std::min(walks[0].count, walks[1].count) <= kMaxSlices;
}

/// Replaces a dimension by one for each of the walks along it, which start at 0.
Value unfold(Value x, size_t dim, std::span<const Cell::Walk> walks) {
  const Cell::Walk& outer = walks[0];
  if (walks.size() == 1) return sliceAlong(x, dim, 0, outer.count, outer.step);
  if (reachOf(walks.subspan(1)) < outer.step) {
    x = sliceAlong(x, dim, 0, reachOf(walks) + 1);
    Ints whole_rows = x.sizes();
    whole_rows[dim] = outer.count * outer.step;
    x = padTo(x, literal(x.builder(), x.element(), 0), whole_rows, Ints(x.rank()),
              Ints(x.rank(), 1));
    return unfold(reshape(x, withDimensionSplit(whole_rows, dim, outer.count, outer.step)), dim + 1,
                  walks.subspan(1));
  }
  const size_t few = walks[1].count <= outer.count ? 1 : 0;
  const Cell::Walk& many = walks[1 - few];
  const Ints sizes =
      withDimensionSplit(x.sizes(), dim, few == 0 ? 1 : many.count, few == 0 ? many.count : 1);
  Values slices;
  for (int64_t i = 0; i < walks[few].count; ++i)
    slices.push_back(
        reshape(sliceAlong(x, dim, i * walks[few].step, many.count, many.step), sizes));
  return concatenate(slices, dim + few);
}

/// The part of each cell that a layout touches.
struct Box {
  explicit Box(const Cells& cells) {
    for (const Cell& cell : cells) {
      const bool is_line = cell.walks.size() == 1;
      starts.push_back(cell.start);
      counts.push_back(is_line ? cell.walks[0].count : reachOf(cell.walks) + 1);
      steps.push_back(is_line ? cell.walks[0].step : 1);
      for (const Cell::Walk& walk : cell.walks) {
        if (walk.is_reversed) reversed.push_back(std::ssize(dims));
        dims.push_back(walk.dim);
      }
    }
  }

  Ints starts;
  Ints counts;
  Ints steps;
  /// The layout's, in the order of the walks; and the places in that list of the reversed ones.
  Ints dims;
  Ints reversed;
};

/// The places in a list, in order of its entries.
Ints sortingOrderOf(const Ints& list) {
  Ints order = identityOrder(list.size());
  std::ranges::sort(order, {}, [&](int64_t i) { return list[i]; });
  return order;
}

}  // namespace

Value spread(Value x, const Ints& dims, const Ints& sizes) {
  const Ints order = sortingOrderOf(dims);
  return broadcast(transpose(reshape(x, inOrder(sizes, dims)), order), sizes, inOrder(dims, order));
}

Value collect(Value x, const Ints& dims) {
  const Ints order = sortingOrderOf(dims);
  return transpose(reshape(x, inOrder(x.sizes(), inOrder(dims, order))), inverseOf(order));
}

Value select(Value source, const Layout& layout) {
  source = unshaped(source);
  if (layout.isContiguous() && product(layout.sizes) == product(source.sizes()))
    return reshape(source, layout.sizes);
  if (const std::optional<Value> number = splatOf(source)) return expand(*number, layout.sizes);
  const Cells cells = cellsOf(layout, source.sizes());
  if (!std::ranges::all_of(cells, canUnfold, &Cell::walks)) return gather(source, layout, {});

  const Box box(cells);
  Value x = slice(reshape(source, extentsOf(cells)), box.starts, box.counts, box.steps);
  for (size_t c = cells.size(); c-- > 0;) {
    if (cells[c].walks.size() > 1) x = unfold(x, c, cells[c].walks);
  }
  return spread(reverse(reshape(x, inOrder(layout.sizes, box.dims)), box.reversed), box.dims,
                layout.sizes);
}

Value overwrite(Value base, const Layout& region, Value value) {
  base = unshaped(base);
  const Cells cells = cellsOf(region, base.sizes());
  if (region.broadcasts() ||
      std::ranges::any_of(cells, [](const Cell& cell) { return cell.walks.size() > 1; })) {
    return scatter(base, region, {}, value, kOverwrite, /*keeps_order=*/true);
  }
  const Box box(cells);
  const Value piece = reshape(reverse(collect(value, box.dims), box.reversed), box.counts);
  const Value whole = reshape(base, extentsOf(cells));
  if (box.steps == Ints(cells.size(), 1))
    return reshape(overlay(whole, piece, box.starts), base.sizes());

  const auto placed = [&](Value x, Value fill) {
    return padTo(x, fill, whole.sizes(), box.starts, box.steps);
  };
  if (const std::optional<Value> fill = splatOf(whole))
    return reshape(placed(piece, *fill), base.sizes());
  Builder& builder = base.builder();
  const Value is_new = placed(expand(literal(builder, DType::Bool, 1), box.counts),
                              literal(builder, DType::Bool, 0));
  return reshape(choose(is_new, placed(piece, literal(builder, piece.element(), 0)), whole),
                 base.sizes());
}

}  // namespace weft::stablehlo
