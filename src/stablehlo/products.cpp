#include "stablehlo/products.h"

#include <algorithm>

#include "stablehlo/arithmetic.h"
#include "stablehlo/reductions.h"
#include "stablehlo/views.h"

namespace weft::stablehlo {
namespace {

/// By default, a GPU or a TPU rounds the factors of floats.
constexpr std::string_view kFullPrecision =
    ", precision_config = [#stablehlo<precision HIGHEST>, #stablehlo<precision HIGHEST>]";

/// The left factor of a contraction, which may reach outside its operand where it has margins.
Value withMargins(Value source, const Contraction& contraction) {
  Layout layout = contraction.left;
  const int64_t count = product(source.sizes());
  int64_t low = layout.offset;
  int64_t high = layout.offset;
  for (size_t d = 0; d < layout.rank(); ++d)
    (layout.strides[d] < 0 ? low : high) += (layout.sizes[d] - 1) * layout.strides[d];
  const int64_t before = std::max<int64_t>(-low, 0);
  layout.offset += before;
  const Value zero = numberLike(source, 0);
  Value x = select(
      padTo(reshape(source, {count}), zero, {before + std::max(high + 1, count)}, {before}, {1}),
      layout);
  for (const Margin& margin : contraction.margins) {
    const auto along = [&](size_t dim, int64_t step) {
      const Value line = coordinates(x.builder(), {DType::I32, layout.sizes}, dim);
      return line * integerLike(line, step);
    };
    const Value place =
        along(1 + margin.row_dim, margin.step) +
        along(layout.rank() - contraction.depth_rank + margin.depth_dim, margin.dilation);
    x = choose(compare("GE", place, integerLike(place, -margin.start)) &
                   compare("LT", place, integerLike(place, margin.size - margin.start)),
               x, zero);
  }
  return x;
}

/// A factor, with a batch only if there is one, and with the dimensions of its depth.
struct Factor {
  Factor(Value source, Layout layout, const Contraction& contraction) {
    const bool has_batch = contraction.batch() > 1;
    // A transposed matrix is taken as it lies.
    const bool has_depth_first =
        layout.rank() == 3 && contraction.depth_rank == 1 && layout.strides[2] > layout.strides[1];
    if (has_depth_first) layout = layout.permuted(Ints{0, 2, 1});
    const Ints sizes(layout.sizes.begin() + (has_batch ? 0 : 1), layout.sizes.end());
    value = reshape(select(source, layout), sizes);
    for (int64_t d = contraction.depth_rank; d > 0; --d)
      depth.push_back(std::ssize(sizes) - d - (has_depth_first ? 1 : 0));
  }

  Value value;
  Ints depth;
};

/// One `stablehlo.convolution`. Each of its three arrays has two dimensions that a letter names,
/// such as `b, #, f`, where `#` stands for the positions.
struct Correlation {
  Value operator()(Value image, Value kernel, const Type& type) const {
    Ints after;
    for (size_t d = 0; d < steps.size(); ++d) {
      const int64_t needed = ((counts[d] - 1) * steps[d]) + ((taps[d] - 1) * dilations[d]) + 1;
      const int64_t there = ((lengths[d] - 1) * spreads[d]) + 1;
      after.push_back(needed - there - before[d]);
    }
    std::string named = dimensions;
    for (size_t at = named.find('#'); at != std::string::npos; at = named.find('#'))
      named.replace(at, 1, listOf(identityOrder(steps.size())));
    return image.builder().add(
        "convolution", {image, kernel}, type,
        joined({"dimension_numbers = #stablehlo.conv<" + named + '>',
                arrayAttribute("window_strides", steps), paddingAttribute(before, after),
                arrayAttribute("lhs_dilation", spreads), arrayAttribute("rhs_dilation", dilations),
                integerAttribute("feature_group_count", feature_groups),
                integerAttribute("batch_group_count", batch_groups)})
            .append(kFullPrecision));
  }

  std::string dimensions;
  int64_t feature_groups = 1;
  int64_t batch_groups = 1;
  // For each dimension of the positions: of the image, of the kernel, and of the result.
  Ints lengths, spreads, before;
  Ints taps, dilations;
  Ints counts, steps;
};

/// Flips the taps, and exchanges the channels within each group.
Value transposedFilter(Value filter, int64_t groups) {
  const Ints& sizes = filter.sizes();
  Ints taps = identityOrder(sizes.size());
  taps.erase(taps.begin(), taps.begin() + 2);
  const int64_t area = product(inOrder(sizes, taps));
  Ints regrouped = sizes;
  regrouped[0] /= groups;
  regrouped[1] *= groups;
  const Value flipped = area == 1 ? filter : reverse(filter, taps);
  if (groups == 1) return flipped;
  return reshape(transpose(reshape(flipped, {groups, regrouped[0], sizes[1], area}), {1, 0, 2, 3}),
                 regrouped);
}

}  // namespace

Value dot(Value left, Value right, const Pairing& batch, const Pairing& depth, DType type) {
  if (left.element() != right.element()) {
    left = cast(left, type);
    right = cast(right, type);
  }
  Ints sizes = inOrder(left.sizes(), batch.left);
  const auto addOthers = [&](Value factor, const Ints& batch_dims, const Ints& depth_dims) {
    for (int64_t d = 0; d < std::ssize(factor.sizes()); ++d) {
      if (std::ranges::count(batch_dims, d) + std::ranges::count(depth_dims, d) == 0)
        sizes.push_back(factor.sizes()[d]);
    }
  };
  addOthers(left, batch.left, depth.left);
  addOthers(right, batch.right, depth.right);
  const auto both = [](const std::string& kind, const Pairing& dims) {
    return "lhs_" + kind + "_dimensions = [" + listOf(dims.left) + "], rhs_" + kind +
           "_dimensions = [" + listOf(dims.right) + ']';
  };
  std::string attributes = "dot_dimension_numbers = #stablehlo.dot<" +
                           (batch.left.empty() ? "" : both("batching", batch) + ", ") +
                           both("contracting", depth) + '>';
  return left.builder().add("dot_general", {left, right}, {type, sizes},
                            attributes.append(kFullPrecision));
}

Value contract(Value left, Value right, const Contraction& contraction, DType type) {
  const bool has_margins = !contraction.margins.empty();
  const Factor rows(has_margins ? withMargins(left, contraction) : left,
                    has_margins ? Layout::rowMajor(contraction.left.sizes) : contraction.left,
                    contraction);
  const Factor columns(right, contraction.right, contraction);
  const Pairing batch = contraction.batch() > 1 ? Pairing{{0}, {0}} : Pairing{};
  const Value sums = dot(rows.value, columns.value, batch, {rows.depth, columns.depth}, type);
  if (batch.left.empty() || !contraction.batch_follows_rows) return sums;
  return transpose(reshape(sums, {contraction.batch(), contraction.rows(), contraction.columns()}),
                   {1, 0, 2});
}

Value contractGroups(Value left, Value right, Value ends, const GroupedProduct& shape, DType type) {
  const int64_t groups = product(ends.sizes());
  const int64_t extent = shape.splits_depth ? shape.depth() : shape.rows();
  const Value last = scan(Op::Max, clampIndex(reshape(ends, {groups}), extent + 1), 0);
  const Value zero = integerLike(last, 0);
  const Value first = groups == 1
                          ? reshape(zero, {1})
                          : padTo(sliceAlong(last, 0, 0, groups - 1), zero, {groups}, {1}, {1});
  // For a value whose first dimension is the groups.
  const auto masked = [&](Value x, size_t dim) {
    const Value place = coordinates(x.builder(), {last.element(), x.sizes()}, dim);
    return choose(compare("GE", place, broadcast(first, x.sizes(), {0})) &
                      compare("LT", place, broadcast(last, x.sizes(), {0})),
                  x, numberLike(x, 0));
  };
  if (!shape.splits_depth) {
    const Value all =
        dot(select(right, shape.right), select(left, shape.left), {}, {{2}, {1}}, type);
    return reduce(Op::Add, masked(transpose(all, {0, 2, 1}), 1), dimBit(0));
  }
  const auto ofEachGroup = [&](Value source, const Layout& layout) {
    const Ints sizes{groups, layout.sizes[layout.rank() - 2], extent};
    return masked(select(source, layout.expanded(sizes)), 2);
  };
  return dot(ofEachGroup(left, shape.left), ofEachGroup(right, shape.right), {{0}, {0}}, {{2}, {2}},
             type);
}

Value convolve(Value first, Value second, const Convolution& shape, Convolution::Role role,
               DType type) {
  Correlation c;
  for (size_t d = 0; d < shape.slides.size(); ++d) {
    const Slide& slide = shape.slides[d];
    c.lengths.push_back(shape.input_sizes[d + 1]);
    c.spreads.push_back(1);
    c.before.push_back(-slide.start);
    c.taps.push_back(slide.taps);
    c.dilations.push_back(slide.dilation);
    c.counts.push_back(slide.positions);
    c.steps.push_back(slide.step);
  }
  if (role == Convolution::Role::Output) {
    c.dimensions = "[b, #, f]x[o, i, #]->[b, #, f]";
    c.feature_groups = shape.groups;
    return c(reshape(first, shape.input_sizes), reshape(second, shape.filter_sizes),
             {type, shape.outputSizes()});
  }
  const Value gradient = reshape(first, shape.outputSizes());
  if (role == Convolution::Role::FilterGradient) {
    // The gradient slides over the input, and the sum runs over the batch.
    c.dimensions = "[f, #, b]x[i, #, o]->[f, b, #]";
    c.batch_groups = shape.groups;
    std::swap(c.taps, c.counts);
    std::swap(c.steps, c.dilations);
    return c(reshape(second, shape.input_sizes), gradient, {type, shape.filter_sizes});
  }
  // The flipped filter slides over the gradient, which is spread out by the steps.
  c.dimensions = "[b, #, f]x[i, o, #]->[b, #, f]";
  c.feature_groups = shape.groups;
  std::swap(c.lengths, c.counts);
  std::swap(c.steps, c.spreads);
  for (size_t d = 0; d < c.taps.size(); ++d)
    c.before[d] = ((c.taps[d] - 1) * c.dilations[d]) - c.before[d];
  return c(gradient, transposedFilter(reshape(second, shape.filter_sizes), shape.groups),
           {type, shape.input_sizes});
}

}  // namespace weft::stablehlo
