#include "stablehlo/shapes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <iomanip>
#include <sstream>
#include <utility>

#include "ir/expr.h"

namespace weft::stablehlo {
namespace {

using Kind = Origin::Kind;

std::string spelling(DType type, int64_t bits) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  const int64_t unused = 64 - (8 * byteSize(type));
  const auto top = static_cast<uint64_t>(bits) << unused;
  const auto wide = std::bit_cast<double>(bits);
  const auto narrow = static_cast<float>(wide);
  if (type == DType::Bool) {
    text << std::boolalpha << (bits != 0);
  } else if (isSignedInteger(type)) {
    text << (static_cast<int64_t>(top) >> unused);
  } else if (!isFloat(type)) {
    text << (top >> unused);
  } else if (type == DType::F64 ? std::isfinite(wide) : std::isfinite(narrow)) {
    text << std::scientific << std::setprecision(type == DType::F64 ? 16 : 8)
         << (type == DType::F64 ? wide : narrow);
  } else {
    text << "0x" << std::hex << std::uppercase
         << (type == DType::F64 ? static_cast<uint64_t>(bits) : std::bit_cast<uint32_t>(narrow));
  }
  return text.str();
}

Value withOrigin(Value x, Origin origin) {
  x.origin() = std::move(origin);
  return x;
}

/// The pieces of `top` and of the overlays below it, if they lie end to end along one dimension.
std::optional<Value> asConcatenation(const Origin& top, const Ints& sizes) {
  const auto dim =
      static_cast<size_t>(std::ranges::mismatch(sizes, top.source.sizes()).in1 - sizes.begin());
  std::vector<const Origin*> layers;
  for (const Origin* at = &top; at->kind == Kind::Overlay; at = &at->base.origin())
    layers.push_back(at);
  std::ranges::sort(layers, {}, [&](const Origin* layer) { return layer->places[dim]; });
  Values pieces;
  int64_t end = 0;
  for (const Origin* layer : layers) {
    Ints spanned = layer->source.sizes();
    if (layer->places[dim] != end) return std::nullopt;
    end += std::exchange(spanned[dim], sizes[dim]);
    if (spanned != sizes) return std::nullopt;
    pieces.push_back(layer->source);
  }
  return concatenate(pieces, dim);
}

/// `first`, and then zeros.
Values cornerAt(Value first, size_t rank) {
  Values corner(rank, numberLike(first, 0));
  corner[0] = first;
  return corner;
}

Value updateSlice(Value base, Value piece, Values corner) {
  corner.insert(corner.begin(), {base, piece});
  return base.builder().add("dynamic_update_slice", corner, base.type());
}

const Ints& widerSizes(Value a, Value b) { return a.rank() > 0 ? a.sizes() : b.sizes(); }

}  // namespace

Value literal(Builder& builder, DType type, int64_t bits) {
  if (isNarrowFloat(type) || isFloat8(type))
    return convert(literal(builder, DType::F32, bits), type);
  const Type one{type};
  return builder.add("constant", {}, one,
                     "value = dense<" + spelling(type, bits) + "> : " + one.text());
}

Value numberLike(Value like, double value) {
  return literal(like.builder(), like.element(), encodeNumber(like.element(), value));
}

Value coordinates(Builder& builder, Type type, size_t dim) {
  return builder.add("iota", {}, std::move(type),
                     integerAttribute("iota_dimension", static_cast<int64_t>(dim)));
}

Value positions(Builder& builder, const Type& type) {
  return reshape(coordinates(builder, {type.element, {product(type.sizes)}}, 0), type.sizes);
}

DType indexTypeFor(int64_t count) {
  return std::in_range<int32_t>(count) ? DType::I32 : DType::I64;
}

Value unshaped(Value x) { return x.origin().kind == Kind::Reshape ? x.origin().source : x; }

Value reshape(Value x, Ints sizes) {
  if (x.sizes() == sizes) return x;
  ensure(product(x.sizes()) == product(sizes), "a reshape changes the number of elements");
  x = unshaped(x);
  if (x.sizes() == sizes) return x;
  if (x.origin().kind == Kind::Broadcast) {
    if (const std::optional<Value> number = splatOf(x)) return expand(*number, sizes);
  }
  return withOrigin(x.builder().add("reshape", {x}, {x.element(), std::move(sizes)}),
                    {Kind::Reshape, x});
}

Value reinterpret(Value x, DType type) {
  if (x.element() == type) return x;
  x = unshaped(x);
  if (x.origin().kind == Kind::Bitcast) return reinterpret(x.origin().source, type);
  // To a compiler, a bool is one bit.
  if (x.element() == DType::Bool) return reinterpret(convert(x, DType::U8), type);
  if (type == DType::Bool) {
    const Value bytes = reinterpret(x, DType::U8);
    return compare("NE", bytes, numberLike(bytes, 0));
  }
  const int64_t from = byteSize(x.element());
  const int64_t to = byteSize(type);
  Ints sizes = x.sizes();
  if (to < from) sizes.push_back(from / to);
  if (to > from) {
    sizes = {x.type().bytes() / to};
    const Value line = reshape(x, {product(x.sizes())});
    x = reshape(sliceAlong(line, 0, 0, sizes[0] * to / from), {sizes[0], to / from});
  }
  return withOrigin(x.builder().add("bitcast_convert", {x}, {type, sizes}), {Kind::Bitcast, x});
}

Value reform(Value x, const Type& type) {
  return reshape(reinterpret(x, type.element), type.sizes);
}

Value transpose(Value x, const Ints& order) {
  if (std::ranges::is_sorted(order)) return x;
  return x.builder().add("transpose", {x}, {x.element(), inOrder(x.sizes(), order)},
                         arrayAttribute("permutation", order));
}

Value broadcast(Value x, Ints sizes, Ints places) {
  if (product(sizes) == product(x.sizes())) return reshape(x, std::move(sizes));
  if (const Origin& inner = x.origin(); inner.kind == Kind::Broadcast)
    return broadcast(inner.source, std::move(sizes), inOrder(places, inner.places));
  const Value result = x.builder().add("broadcast_in_dim", {x}, {x.element(), std::move(sizes)},
                                       arrayAttribute("broadcast_dimensions", places));
  return withOrigin(result, {Kind::Broadcast, x, std::move(places)});
}

Value expand(Value x, const Ints& sizes) { return broadcast(x, sizes, identityOrder(x.rank())); }

std::optional<Value> splatOf(Value x) {
  if (x.origin().kind == Kind::Broadcast) x = x.origin().source;
  return product(x.sizes()) == 1 ? std::optional(reshape(x, {})) : std::nullopt;
}

Value reverse(Value x, const Ints& dims) {
  if (dims.empty()) return x;
  return x.builder().add("reverse", {x}, x.type(), arrayAttribute("dimensions", dims));
}

Value slice(Value x, const Ints& starts, const Ints& counts, const Ints& steps) {
  if (counts == x.sizes()) return x;
  Ints limits(x.rank());
  for (size_t d = 0; d < x.rank(); ++d) limits[d] = starts[d] + ((counts[d] - 1) * steps[d]) + 1;
  return x.builder().add(
      "slice", {x}, {x.element(), counts},
      joined({arrayAttribute("start_indices", starts), arrayAttribute("limit_indices", limits),
              arrayAttribute("strides", steps)}));
}

Value sliceAlong(Value x, size_t dim, int64_t start, int64_t count, int64_t step) {
  Ints starts(x.rank());
  Ints counts = x.sizes();
  Ints steps(x.rank(), 1);
  starts[dim] = start;
  counts[dim] = count;
  steps[dim] = step;
  return slice(x, starts, counts, steps);
}

Value concatenate(const Values& pieces, size_t dim) {
  if (pieces.size() == 1) return pieces[0];
  Type type = pieces[0].type();
  type.sizes[dim] = 0;
  for (const Value& piece : pieces) type.sizes[dim] += piece.sizes()[dim];
  return pieces[0].builder().add("concatenate", pieces, std::move(type),
                                 integerAttribute("dimension", static_cast<int64_t>(dim)));
}

Value padTo(Value x, Value fill, const Ints& sizes, const Ints& starts, const Ints& steps) {
  if (sizes == x.sizes()) return x;
  Ints after(x.rank());
  Ints between(x.rank());
  for (size_t d = 0; d < x.rank(); ++d) {
    after[d] = sizes[d] - starts[d] - ((x.sizes()[d] - 1) * steps[d]) - 1;
    between[d] = steps[d] - 1;
  }
  return x.builder().add("pad", {x, fill}, {x.element(), sizes},
                         joined({arrayAttribute("edge_padding_low", starts),
                                 arrayAttribute("edge_padding_high", after),
                                 arrayAttribute("interior_padding", between)}));
}

Value overlay(Value base, Value piece, const Ints& starts) {
  if (piece.sizes() == base.sizes()) return piece;
  Origin origin{Kind::Overlay, piece, starts, base, base.origin().covered + product(piece.sizes())};
  if (origin.covered == product(base.sizes())) {
    if (const std::optional<Value> whole = asConcatenation(origin, base.sizes())) return *whole;
  }
  if (const std::optional<Value> fill = splatOf(base)) {
    return withOrigin(padTo(piece, *fill, base.sizes(), starts, Ints(base.rank(), 1)),
                      std::move(origin));
  }
  Values corner;
  for (const int64_t start : starts)
    corner.push_back(literal(base.builder(), indexTypeFor(product(base.sizes())), start));
  return withOrigin(updateSlice(base, piece, std::move(corner)), std::move(origin));
}

Value entryAt(Value stack, Value index) {
  Ints sizes = stack.sizes();
  sizes[0] = 1;
  Values operands = cornerAt(index, stack.rank());
  operands.insert(operands.begin(), stack);
  return reshape(stack.builder().add("dynamic_slice", operands, {stack.element(), sizes},
                                     arrayAttribute("slice_sizes", sizes)),
                 {sizes.begin() + 1, sizes.end()});
}

Value withEntryAt(Value stack, Value index, Value entry) {
  Ints sizes = stack.sizes();
  sizes[0] = 1;
  return updateSlice(stack, reform(entry, {stack.element(), sizes}), cornerAt(index, stack.rank()));
}

Value choose(Value test, Value a, Value b) {
  const Ints& sizes = test.rank() > 0 ? test.sizes() : widerSizes(a, b);
  return a.builder().add("select", {expand(test, sizes), expand(a, sizes), expand(b, sizes)},
                         {a.element(), sizes});
}

Value compare(std::string_view direction, Value a, Value b) {
  const Ints& sizes = widerSizes(a, b);
  // Without the kind, XLA folds a comparison of constants as if they had no signs.
  const std::string kind = isFloat(a.element())           ? "FLOAT"
                           : isSignedInteger(a.element()) ? "SIGNED"
                                                          : "UNSIGNED";
  return a.builder().add("compare", {expand(a, sizes), expand(b, sizes)}, {DType::Bool, sizes},
                         "comparison_direction = #stablehlo<comparison_direction " +
                             std::string(direction) +
                             ">, compare_type = #stablehlo<comparison_type " + kind + '>');
}

Value convert(Value x, DType type) {
  return x.element() == type ? x : x.builder().add("convert", {x}, {type, x.sizes()});
}

}  // namespace weft::stablehlo
