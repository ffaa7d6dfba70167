#include "ir/window.h"

#include <algorithm>

namespace weft {
namespace {

/// A wider row of taps is a loop: it would take long to compile.
constexpr int64_t kMaxUnrolledTaps = 11;

Ints channelsLastOrder(size_t rank) {
  Ints order = identityOrder(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Ints withoutLast(Ints sizes, size_t count) {
  sizes.resize(sizes.size() - count);
  return sizes;
}

/// Splits each of the last `steps.size()` dimensions into a quotient and a remainder.
Ints splitBy(IntSpan sizes, IntSpan steps) {
  const size_t first = sizes.size() - steps.size();
  Ints split = toInts(sizes.first(first));
  for (size_t d = 0; d < steps.size(); ++d) {
    split.insert(split.end(), {ceilDiv(sizes[first + d], steps[d]), steps[d]});
  }
  return split;
}

/// Rearranges a value over taps as one over remainders and the windows that reach them, to
/// broadcast against those that `spreadOverWindows` sums. Taps that do not exist are zero.
Expr byRemainder(Expr taps, size_t first, IntSpan steps) {
  const size_t count = steps.size();
  const size_t rank = taps.rank() - count;
  const Ints split = splitBy(taps.sizes(), steps);
  Ints whole = withoutLast(taps.sizes(), count);
  for (size_t d = 0; d < count; ++d) whole.push_back(split[rank + (2 * d)] * steps[d]);
  const Expr padded = pad(taps, taps.constant(0), whole, Ints(whole.size()));

  const Layout stored = Layout::rowMajor(split);
  Layout layout = stored.dimensions(0, rank);
  for (size_t d = count; d-- > 0;) {
    layout.insert(first + d + 1, steps[d], stored.strides[rank + (2 * d) + 1]);
  }
  // The later a window, the earlier its tap.
  for (size_t d = rank; d < split.size(); d += 2) {
    layout.insert(layout.rank(), split[d], -stored.strides[d]);
    layout.offset += (split[d] - 1) * stored.strides[d];
  }
  return view(padded, layout, taps.type());
}

}  // namespace

Expr channelsLast(Expr image) { return image.permute(channelsLastOrder(image.rank())); }

Expr channelsFirst(Expr image) {
  return anchor(image).permute(inverseOf(channelsLastOrder(image.rank())));
}

bool seemsChannelsLast(Expr image) {
  constexpr int kMaxDistance = 12;
  const Graph& graph = image.graph();
  if (image.layout().strides[1] == 1 && !image.layout().isContiguous()) return true;
  NodeId id = image.id();
  for (int distance = 0; distance < kMaxDistance && graph[id].op != Op::Anchor; ++distance) {
    if (graph[id].op != Op::View && graph[id].op != Op::Pad && !isPointwise(graph[id].op)) break;
    id = std::ranges::max(graph.operands(id), {},
                          [&](NodeId operand) { return graph[operand].rank; });
  }
  return graph[id].op == Op::Anchor;
}

Layout windowsOver(Layout layout, size_t first, Slides slides) {
  for (size_t d = 0; d < slides.size(); ++d) {
    const int64_t stride = layout.strides[first + d];
    layout.offset += slides[d].start * stride;
    layout.sizes[first + d] = slides[d].positions;
    layout.strides[first + d] = slides[d].step * stride;
    layout.insert(layout.rank(), slides[d].taps, slides[d].dilation * stride);
  }
  return layout;
}

Expr padForWindows(Expr x, size_t first, std::span<Slide> slides, Expr fill) {
  Ints sizes = x.sizes();
  Ints starts(sizes.size());
  for (size_t d = 0; d < slides.size(); ++d) {
    starts[first + d] = std::max<int64_t>(-slides[d].start, 0);
    slides[d].start += starts[first + d];
    sizes[first + d] = std::max(sizes[first + d] + starts[first + d], slides[d].last() + 1);
  }
  return pad(x, fill, sizes, starts);
}

Expr windows(Expr x, size_t first, Slides slides, Expr fill) {
  std::vector<Slide> moved(slides.begin(), slides.end());
  const Expr padded = padForWindows(x, first, moved, fill);
  return view(padded, windowsOver(Layout::rowMajor(padded.sizes()), first, moved), x.type());
}

Expr reduceTaps(Op combiner, Expr taps, size_t count) {
  const size_t rank = taps.rank();
  if (taps.size(rank - 1) <= kMaxUnrolledTaps) {
    taps = reduce(combiner, taps, dimBit(rank - 1), /*unrolled=*/true);
  }
  return reduce(combiner, taps, dimBit(rank) - dimBit(rank - count))
      .reshape(withoutLast(taps.sizes(), count));
}

Expr spreadOverWindows(Expr grad, size_t first, Slides slides, IntSpan sizes) {
  const size_t count = slides.size();
  std::vector<Slide> reverse;
  Ints steps;
  Ints tap_sizes(grad.rank(), 1);
  Ints covered = toInts(sizes);
  bool has_gaps = false;
  for (size_t d = 0; d < count; ++d) {
    const Slide& slide = slides[d];
    const int64_t reach = ceilDiv(slide.taps, slide.step);
    // Whole steps of the padding are skipped; the rest is cut off at the end.
    const int64_t skipped = -slide.start / slide.step;
    const int64_t groups = ceilDiv(sizes[first + d] - slide.start, slide.step) - skipped;
    reverse.push_back({groups, reach, skipped - ((reach - 1) * slide.dilation), 1, slide.dilation});
    steps.push_back(slide.step);
    tap_sizes.push_back(slide.taps);
    covered[first + d] = groups * slide.step;
    has_gaps |= slide.taps % slide.step != 0;
  }

  Expr terms = windows(grad, first, reverse, grad.constant(0));
  Layout repeated = terms.layout();
  for (size_t d = count; d-- > 0;) repeated.insert(first + d + 1, steps[d], 0);
  terms = view(terms.source(), repeated, terms.type());
  if (has_gaps) {
    const Expr exists = constant(grad.graph(), DType::Bool, 1).expand(tap_sizes);
    terms = where(byRemainder(exists, first, steps), terms, 0);
  }

  Layout kept = Layout::rowMajor(covered);
  for (size_t d = 0; d < count; ++d) {
    kept.sizes[first + d] = sizes[first + d];
    kept.offset += -slides[d].start % slides[d].step * kept.strides[first + d];
  }
  return view(reduceTaps(Op::Add, terms, count), kept, grad.type());
}

}  // namespace weft
