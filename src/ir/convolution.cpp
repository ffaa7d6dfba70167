#include "ir/convolution.h"

#include <algorithm>

#include "ir/attributes.h"
#include "ir/contraction.h"

namespace weft {
namespace {

/// With fewer channels, the padding is put in memory, so that a whole row of taps is one run.
constexpr int64_t kMinChannelsForMargins = 32;
/// With fewer output channels, packing the windows for the filter's gradient is not repaid.
constexpr int64_t kMinChannelsToPackWindows = 128;
/// With fewer input channels, one phase of the input's gradient leaves much of a tile empty.
constexpr int64_t kMinChannelsForPhases = 32;

/// `first`, the `count` numbers from `from` on, and `last`.
Ints orderWith(Ints first, int64_t from, int64_t count, std::initializer_list<int64_t> last) {
  for (int64_t d = 0; d < count; ++d) first.push_back(from + d);
  first.insert(first.end(), last);
  return first;
}

/// For windows over batch, `count` positions, channels and `count` taps.
Ints channelsAfterTaps(int64_t count) {
  return orderWith(identityOrder(count + 1), count + 2, count, {count + 1});
}

/// Splits a dimension into groups, and puts the groups first.
Layout byGroup(Layout layout, size_t dim, int64_t groups) {
  layout.sizes[dim] /= groups;
  layout.insert(0, groups, layout.strides[dim] * layout.sizes[dim]);
  return layout;
}

/// Over groups, batch, positions, taps and a group's channels.
Layout patchesOf(Expr image, Slides slides, int64_t groups) {
  const Ints order = channelsAfterTaps(std::ssize(slides));
  const Layout patches = windowsOver(Layout::rowMajor(image.sizes()), 1, slides).permuted(order);
  return byGroup(patches, patches.rank() - 1, groups);
}

/// `filter` is over groups, a group's output channels, taps and its input channels. The output
/// channels may take several dimensions.
Expr correlate(Expr image, std::vector<Slide> slides, const Strided& filter, DType factor_type) {
  const int64_t count = std::ssize(slides);
  const int64_t groups = filter.layout.sizes[0];
  const int64_t channels = filter.layout.sizes.back();
  Contraction contraction{patchesOf(image, slides, groups), filter.layout, count + 1, true};
  const bool has_groups_in_lanes = contraction.hasBatchInLanes();
  if (!has_groups_in_lanes) image = image.to(factor_type);
  int64_t taps = 0;
  for (const Slide& slide : slides) taps += slide.taps;
  // 16-bit floats are multiplied in pairs, and a margin cannot split one.
  const bool splits_pairs = isNarrowFloat(factor_type) && channels % 2 != 0 && !has_groups_in_lanes;
  if ((has_groups_in_lanes ? groups : 1) * channels < kMinChannelsForMargins || splits_pairs ||
      taps > kMaxMarginTaps) {
    image = padForWindows(image, 1, slides, image.constant(0));
    contraction.left = patchesOf(image, slides, groups);
  }
  Ints sizes{image.size(0)};
  for (int64_t d = 0; d < count; ++d) {
    const Slide& slide = slides[d];
    sizes.push_back(slide.positions);
    if (slide.staysWithin(image.size(d + 1))) continue;
    contraction.margins.push_back(
        {d + 1, d, slide.start, slide.step, slide.dilation, image.size(d + 1)});
  }
  sizes.push_back(groups * contraction.columns());
  return contract(withoutReshapes(image), filter.source, contraction).reshape(sizes);
}

/// The input elements whose position leaves one remainder, and the taps that reach them.
struct Phase {
  Slide slide;
  int64_t last_tap;
};

Phase phaseOf(const Slide& slide, int64_t size, int64_t remainder) {
  const int64_t first_tap = (remainder - slide.start) % slide.step;
  const int64_t taps = ceilDiv(slide.taps - first_tap, slide.step);
  const int64_t start = ((remainder - slide.start) / slide.step) - ((taps - 1) * slide.dilation);
  return {{ceilDiv(size - remainder, slide.step), taps, start, 1, slide.dilation},
          first_tap + ((taps - 1) * slide.step)};
}

/// Whether all phases have equally many taps, and are better off in one product: each has too few
/// channels to fill a tile, or all read the same elements.
bool joinsPhases(const Convolution& shape) {
  const auto all = [&](auto holds) { return std::ranges::all_of(shape.slides, holds); };
  return shape.groups == 1 && !all([](const Slide& s) { return s.step == 1; }) &&
         all([](const Slide& s) { return s.taps % s.step == 0 && s.dilation == 1; }) &&
         (shape.filter_sizes[1] < kMinChannelsForPhases ||
          all([](const Slide& s) { return s.taps == s.step; }));
}

/// The input's gradient as one convolution that has channels for each phase. Those are then
/// interleaved, and what lies in the padding is cut off. `weights` are as `correlate` takes them.
Expr spreadJointly(const Convolution& shape, Expr grad, Strided weights) {
  const auto count = std::ssize(shape.slides);
  std::vector<Slide> reverse;
  Ints apart{shape.input_sizes[0]};
  Ints steps;
  Ints order{0};
  Ints whole = shape.input_sizes;
  for (int64_t d = 0; d < count; ++d) {
    const Slide& slide = shape.slides[d];
    const int64_t taps = slide.taps / slide.step;
    const int64_t first = -slide.start / slide.step;
    const int64_t positions = ceilDiv(whole[d + 1] - slide.start, slide.step) - first;
    reverse.push_back({positions, taps, first - (taps - 1), 1, 1});
    Layout& layout = weights.layout;
    const int64_t tap = 2 + (2 * d);
    const int64_t stride = layout.strides[tap];
    layout.offset += (taps - 1) * slide.step * stride;
    layout.sizes[tap] = taps;
    layout.strides[tap] *= -slide.step;
    layout.insert(1 + d, slide.step, stride);
    apart.push_back(positions);
    steps.push_back(slide.step);
    order.insert(order.end(), {1 + d, 1 + count + d});
    whole[d + 1] = positions * slide.step;
  }
  apart.insert(apart.end(), steps.begin(), steps.end());
  apart.push_back(whole.back());
  order.push_back(1 + (2 * count));
  const Expr all = correlate(grad, reverse, weights, shape.factor_type);

  Layout kept{shape.input_sizes, rowMajorStrides(whole)};
  for (int64_t d = 0; d < count; ++d)
    kept.offset += -shape.slides[d].start % steps[d] * kept.strides[d + 1];
  return view(all.reshape(apart).permute(order).reshape(whole), kept, all.type());
}

Expr convolve(const Convolution& shape, Convolution::Role role, Expr a, Expr b, IntSpan sizes) {
  Ints attributes{static_cast<int64_t>(role), shape.groups};
  appendCounted(attributes, shape.input_sizes);
  appendCounted(attributes, shape.filter_sizes);
  for (const Slide& s : shape.slides)
    attributes.insert(attributes.end(), {s.positions, s.start, s.step, s.dilation});
  Graph& graph = a.graph();
  return resultOfRoutine(
      graph,
      graph.add(Op::Convolve, mathType(a.type()), {}, std::array{a.id(), b.id()}, attributes),
      sizes);
}

}  // namespace

Convolution Convolution::of(const Graph& graph, NodeId id) {
  AttributeReader in(graph.attributes(id).subspan(1));
  Convolution result{
      .groups = in.number(), .input_sizes = in.counted(), .filter_sizes = in.counted()};
  for (size_t d = 2; d < result.filter_sizes.size(); ++d) {
    result.slides.push_back(
        {in.number(), result.filter_sizes[d], in.number(), in.number(), in.number()});
  }
  return result;
}

Ints Convolution::outputSizes() const {
  Ints sizes{input_sizes[0]};
  for (const Slide& slide : slides) sizes.push_back(slide.positions);
  sizes.push_back(filter_sizes[0]);
  return sizes;
}

Expr Convolution::output(Expr input, Expr filter) const {
  if (is_whole) return convolve(*this, Role::Output, input, filter, outputSizes());
  // 16-bit floats are multiplied in pairs. With a channel of zeros, an image of three needs no
  // window to be copied.
  const int64_t channels = filter_sizes[1];
  if (isNarrowFloat(factor_type) && groups == 1 && channels % 2 != 0 &&
      channels < kMinChannelsForMargins) {
    const auto widened = [](Expr x, size_t dim) {
      Ints sizes = x.sizes();
      ++sizes[dim];
      return pad(x, x.constant(0), sizes, Ints(sizes.size()));
    };
    input = widened(input, input.rank() - 1);
    filter = widened(filter, 1);
  }
  Strided weights = stridedOf(filter.permute(orderWith({0}, 2, std::ssize(slides), {1})));
  weights.layout = byGroup(weights.layout, 0, groups);
  return correlate(input, slides, weights, factor_type);
}

/// With a step, each phase of the input is a convolution of its own, so that no zeros are
/// multiplied.
Expr Convolution::inputGradient(Expr grad, Expr filter) const {
  if (is_whole) return convolve(*this, Role::InputGradient, grad, filter, input_sizes);
  const size_t count = slides.size();
  Strided weights = stridedOf(filter);
  weights.layout =
      byGroup(weights.layout, 0, groups).permuted(orderWith({0, 2}, 3, std::ssize(slides), {1}));
  if (joinsPhases(*this)) return spreadJointly(*this, grad, std::move(weights));
  Ints steps;
  for (const Slide& slide : slides) steps.push_back(slide.step);
  const bool has_gaps = std::ranges::any_of(slides, [](const Slide& s) { return s.taps < s.step; });
  const DType type = mathType(grad.type());
  Expr result = has_gaps ? constant(grad.graph(), type, 0).expand(input_sizes)
                         : empty(grad.graph(), type, input_sizes);

  for (int64_t number = 0; number < product(steps); ++number) {
    Layout region = Layout::rowMajor(input_sizes);
    Strided taps = weights;
    std::vector<Slide> reverse(count);
    int64_t rest = number;
    for (size_t d = count; d-- > 0; rest /= steps[d]) {
      const Phase phase = phaseOf(slides[d], input_sizes[d + 1], rest % steps[d]);
      reverse[d] = phase.slide;
      region.offset += rest % steps[d] * region.strides[d + 1];
      region.sizes[d + 1] = phase.slide.positions;
      region.strides[d + 1] *= steps[d];
      taps.layout.offset += phase.last_tap * taps.layout.strides[d + 2];
      taps.layout.sizes[d + 2] = phase.slide.taps;
      taps.layout.strides[d + 2] *= -steps[d];
    }
    if (std::ranges::any_of(reverse, [](const Slide& s) { return s.positions < 1 || s.taps < 1; }))
      continue;
    const Expr part = correlate(grad, reverse, taps, factor_type);
    result = region.sizes == input_sizes ? part : update(result, region, part);
  }
  return result;
}

Expr Convolution::filterGradient(Expr grad, Expr input) const {
  if (is_whole) return convolve(*this, Role::FilterGradient, grad, input, filter_sizes);
  const int64_t count = std::ssize(slides);
  const Ints taps(filter_sizes.begin() + 2, filter_sizes.end());

  std::vector<Slide> moved = slides;
  const Expr padded = padForWindows(input, 1, moved, input.constant(0));
  // Over groups, taps, a group's channels; and then over batch and positions.
  const Ints order = orderWith(orderWith({0}, count + 2, count + 1, {}), 1, count + 1, {});
  const Layout patches = patchesOf(padded, moved, groups).permuted(order);
  const Layout channels = byGroup(
      Layout::rowMajor(grad.sizes()).permuted(orderWith({count + 1}, 0, count + 1, {})), 0, groups);
  const int64_t outputs = filter_sizes[0] / groups;

  if (const Contraction across{patches, channels, count + 1, true}; across.hasBatchInLanes()) {
    return contract(withoutReshapes(padded), withoutReshapes(grad), across)
        .reshape(Ints{product(taps), filter_sizes[1], filter_sizes[0]})
        .permute(Ints{2, 1, 0})
        .reshape(filter_sizes);
  }
  if (outputs >= kMinChannelsToPackWindows || product(taps) == 1) {
    // Packing can put the columns in any order, so the result has the filter's.
    const Ints as_filter =
        orderWith(orderWith({0, count + 1}, 1, count, {}), count + 2, count + 1, {});
    return contract(withoutReshapes(grad).to(factor_type), withoutReshapes(padded),
                    {channels, patches.permuted(as_filter), count + 1})
        .reshape(filter_sizes);
  }
  const Expr sums = contract(withoutReshapes(padded).to(factor_type), withoutReshapes(grad),
                             {patches, channels, count + 1});
  return sums.reshape(Ints{groups, product(taps), filter_sizes[1], outputs})
      .permute(Ints{0, 3, 2, 1})
      .reshape(filter_sizes);
}

}  // namespace weft
