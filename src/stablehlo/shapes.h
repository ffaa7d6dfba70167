#pragma once

#include <optional>

#include "stablehlo/builder.h"

// The operations that make or move elements. None adds anything if it would change nothing.

namespace weft::stablehlo {

/// `bits` is as a Constant node holds it.
Value literal(Builder& builder, DType type, int64_t bits);
/// One number, of `like`'s element type.
Value numberLike(Value like, double value);
/// The coordinate along `dim`.
Value coordinates(Builder& builder, Type type, size_t dim);
/// Each element's row-major position.
Value positions(Builder& builder, const Type& type);
/// The narrower of I32 and I64 that can count so far.
DType indexTypeFor(int64_t count);

Value reshape(Value x, Ints sizes);
/// What it has been reshaped from, or itself.
Value unshaped(Value x);
/// The same bytes as another type, in any shape. Those that fill no last element are dropped.
Value reinterpret(Value x, DType type);
/// The same bytes, in exactly that form.
Value reform(Value x, const Type& type);

Value transpose(Value x, const Ints& order);
/// Dimension `d` of `x` becomes dimension `places[d]`.
Value broadcast(Value x, Ints sizes, Ints places);
/// For a value that has no dimensions, or else the same number, each of the size or of size 1.
Value expand(Value x, const Ints& sizes);
Value reverse(Value x, const Ints& dims);
Value slice(Value x, const Ints& starts, const Ints& counts, const Ints& steps);
Value sliceAlong(Value x, size_t dim, int64_t start, int64_t count, int64_t step = 1);
Value concatenate(const Values& pieces, size_t dim);
/// Puts `x` at `starts` within `sizes`, with `steps` between its elements, and `fill` elsewhere.
Value padTo(Value x, Value fill, const Ints& sizes, const Ints& starts, const Ints& steps);
/// Lays `piece` over `base`. Pieces that come to cover it along one dimension are concatenated.
Value overlay(Value base, Value piece, const Ints& starts);
/// The one number that it repeats, if it is known to.
std::optional<Value> splatOf(Value x);

/// Entry number `index` along the first dimension, which is dropped.
Value entryAt(Value stack, Value index);
Value withEntryAt(Value stack, Value index, Value entry);

/// Any operand may have no dimensions.
Value choose(Value test, Value a, Value b);
/// `direction` is EQ, NE, LT, LE, GT or GE. Either operand may have no dimensions.
Value compare(std::string_view direction, Value a, Value b);
/// StableHLO's own conversion.
Value convert(Value x, DType type);

}  // namespace weft::stablehlo
