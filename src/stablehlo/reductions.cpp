#include "stablehlo/reductions.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "ir/range.h"
#include "stablehlo/arithmetic.h"
#include "stablehlo/views.h"

namespace weft::stablehlo {
namespace {

/// A compiler may go through each window of a scan, so a longer one is scanned in blocks.
constexpr int64_t kScanBlock = 64;

Value identityOf(Op combiner, Value like) {
  if (combiner == Op::Add || combiner == Op::Mul)
    return numberLike(like, combiner == Op::Mul ? 1 : 0);
  const DType type = like.element();
  const bool is_lowest = combiner == Op::Max;
  if (isFloat(type))
    return numberLike(like, (is_lowest ? -1 : 1) * std::numeric_limits<double>::infinity());
  if (!isSignedInteger(type)) return integerLike(like, is_lowest ? 0 : -1);
  const Range range = Range::of(type);
  return integerLike(like, is_lowest ? range.low : range.high);
}

Value combineAll(std::string_view name, Op combiner, Value x, Ints sizes, std::string attributes) {
  const Type type{x.element(), std::move(sizes)};
  Builder& builder = x.builder();
  return builder.add(name, {x, identityOf(combiner, x)}, {&type, 1}, std::move(attributes),
                     {combining(builder, combiner, x.element())})[0];
}

Value scanBlock(Op combiner, Value x, size_t dim) {
  Ints window(x.rank(), 1);
  Ints before(x.rank());
  window[dim] = x.sizes()[dim];
  before[dim] = window[dim] - 1;
  return combineAll("reduce_window", combiner, x, x.sizes(),
                    joined({arrayAttribute("window_dimensions", window),
                            paddingAttribute(before, Ints(x.rank()))}));
}

/// A value without a border that changes no total. Windows can have that for nothing, where a
/// compiler would store a pad.
struct Unpadded {
  Unpadded(Op combiner, Value x) : inside(x), before(x.rank()), after(x.rank()) {
    const Value whole = unshaped(x);
    const Origin& origin = whole.origin();
    if (origin.kind != Origin::Kind::Overlay) return;
    const std::optional<Value> fill = splatOf(origin.base);
    Ints dims = identityOrder(whole.rank());
    std::erase_if(dims, [&](int64_t d) { return whole.sizes()[d] == 1; });
    if (!fill || fill->id() != identityOf(combiner, x).id() ||
        inOrder(whole.sizes(), dims) != x.sizes()) {
      return;
    }
    inside = reshape(origin.source, inOrder(origin.source.sizes(), dims));
    before = inOrder(origin.places, dims);
    for (size_t d = 0; d < x.rank(); ++d) after[d] = x.sizes()[d] - before[d] - inside.sizes()[d];
  }

  Value inside;
  Ints before;
  Ints after;
};

/// Whether `a` goes before `b`, from small to large.
Value precedes(Value a, Value b) {
  const Value is_less = compare("LT", a, b);
  return isFloat(a.element()) ? is_less | (compare("EQ", a, a) & compare("NE", b, b)) : is_less;
}

}  // namespace

Builder::Block combining(Builder& builder, Op combiner, DType type) {
  return builder.region(std::array{Type{type}, Type{type}}, [&](const Values& pair) {
    return Values{combiner == kOverwrite ? pair[1] : compute(combiner, pair)};
  });
}

Value reduce(Op combiner, Value x, DimMask dims) {
  Ints reduced;
  Ints kept;
  Ints sizes = x.sizes();
  for (int64_t d = 0; d < std::ssize(sizes); ++d) {
    ((dims & dimBit(d)) != 0 ? reduced : kept).push_back(d);
    if ((dims & dimBit(d)) != 0) sizes[d] = 1;
  }
  return reshape(combineAll("reduce", combiner, x, inOrder(sizes, kept),
                            arrayAttribute("dimensions", reduced)),
                 sizes);
}

std::optional<Value> reduceWindows(Op combiner, Value source, const Layout& layout, DimMask dims) {
  source = unshaped(source);
  const Cells cells = cellsOf(layout, source.sizes());
  if (std::ranges::all_of(cells, [](const Cell& cell) { return cell.walks.size() <= 1; }))
    return std::nullopt;
  Ints sizes = layout.sizes;
  for (size_t d = 0; d < layout.rank(); ++d) {
    if ((dims & dimBit(d)) == 0) continue;
    if (std::exchange(sizes[d], 1) > 1 && layout.strides[d] == 0) return std::nullopt;
  }

  const Ints ones(cells.size(), 1);
  Ints starts;
  Ints lengths;
  Ints kept;
  auto [counts, steps, taps, dilations] = std::array{ones, ones, ones, ones};
  for (size_t c = 0; c < cells.size(); ++c) {
    starts.push_back(cells[c].start);
    lengths.push_back(reachOf(cells[c].walks) + 1);
    for (const Cell::Walk& walk : cells[c].walks) {
      const bool is_tap = (dims & dimBit(walk.dim)) != 0;
      if (std::exchange((is_tap ? taps : counts)[c], walk.count) > 1) return std::nullopt;
      (is_tap ? dilations : steps)[c] = walk.step;
      if (is_tap) continue;
      if (walk.is_reversed) return std::nullopt;
      kept.push_back(walk.dim);
    }
  }
  const Unpadded touched(combiner, slice(reshape(source, extentsOf(cells)), starts, lengths, ones));
  // One dimension at a time, windows that overlap share their work, and inner loops are dense.
  Value x = touched.inside;
  for (size_t c = 0; c < cells.size(); ++c) {
    const auto only = [&](const Ints& list, int64_t others) {
      Ints one(cells.size(), others);
      one[c] = list[c];
      return one;
    };
    if (taps[c] == 1 && counts[c] == touched.inside.sizes()[c] && lengths[c] == counts[c]) continue;
    Ints reduced = x.sizes();
    reduced[c] = counts[c];
    x = combineAll("reduce_window", combiner, x, reduced,
                   joined({arrayAttribute("window_dimensions", only(taps, 1)),
                           arrayAttribute("window_strides", only(steps, 1)),
                           arrayAttribute("window_dilations", only(dilations, 1)),
                           paddingAttribute(only(touched.before, 0), only(touched.after, 0))}));
  }
  return spread(x, kept, sizes);
}

Value scan(Op combiner, Value x, size_t dim) {
  const int64_t length = x.sizes()[dim];
  if (length <= kScanBlock) return scanBlock(combiner, x, dim);
  const int64_t blocks = ceilDiv(length, kScanBlock);
  Ints padded = x.sizes();
  padded[dim] = blocks * kScanBlock;
  Ints split = x.sizes();
  split[dim] = kScanBlock;
  split.insert(split.begin() + static_cast<ptrdiff_t>(dim), blocks);
  const Value identity = identityOf(combiner, x);
  const Value within = scanBlock(
      combiner, reshape(padTo(x, identity, padded, Ints(x.rank()), Ints(x.rank(), 1)), split),
      dim + 1);

  const Value totals = sliceAlong(within, dim + 1, kScanBlock - 1, 1);
  Ints one_later(split.size());
  one_later[dim] = 1;
  const Value before = padTo(scan(combiner, sliceAlong(totals, dim, 0, blocks - 1), dim), identity,
                             totals.sizes(), one_later, Ints(split.size(), 1));
  return sliceAlong(reshape(compute(combiner, {expand(before, split), within}), padded), dim, 0,
                    length);
}

Values sort(Value keys, const Sorting& sorting) {
  Builder& builder = keys.builder();
  const Value places =
      coordinates(builder, {indexTypeFor(keys.sizes()[sorting.dim]), keys.sizes()}, sorting.dim);
  const Type key{keys.element()};
  const Type place{places.element()};
  Builder::Block order = builder.region(std::array{key, key, place, place}, [&](const Values& v) {
    return Values{sorting.is_descending ? precedes(v[1], v[0]) : precedes(v[0], v[1])};
  });
  const Values results = builder.add(
      "sort", {keys, places}, typesOf({keys, places}),
      integerAttribute("dimension", sorting.dim) + ", is_stable = true", {std::move(order)});
  return {results[0], convert(results[1], DType::I64)};
}

}  // namespace weft::stablehlo
