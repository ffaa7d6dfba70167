#include "ir/layout.h"

#include <algorithm>
#include <numeric>

#include "ir/affine.h"

namespace weft {

Ints rowMajorStrides(IntSpan sizes) {
  Ints strides(sizes.size());
  int64_t stride = 1;
  for (size_t d = sizes.size(); d-- > 0;) {
    strides[d] = stride;
    stride *= std::max<int64_t>(sizes[d], 1);
  }
  return strides;
}

Layout Layout::rowMajor(Ints sizes) {
  Ints strides = rowMajorStrides(sizes);
  return {std::move(sizes), std::move(strides), 0};
}

bool Layout::broadcasts() const {
  for (size_t d = 0; d < rank(); ++d) {
    if (sizes[d] > 1 && strides[d] == 0) return true;
  }
  return false;
}

bool isRowMajor(IntSpan sizes, IntSpan strides) {
  int64_t expected = 1;
  for (size_t d = sizes.size(); d-- > 0;) {
    if (sizes[d] != 1 && strides[d] != expected) return false;
    expected *= sizes[d];
  }
  return true;
}

void Layout::insert(size_t dim, int64_t size, int64_t stride) {
  sizes.insert(sizes.begin() + static_cast<ptrdiff_t>(dim), size);
  strides.insert(strides.begin() + static_cast<ptrdiff_t>(dim), stride);
}

Layout Layout::coalesced() const {
  Layout result{{}, {}, offset};
  for (size_t d = 0; d < rank(); ++d) {
    if (sizes[d] == 1) continue;
    if (result.rank() > 0 && result.strides.back() == strides[d] * sizes[d]) {
      result.sizes.back() *= sizes[d];
      result.strides.back() = strides[d];
    } else {
      result.sizes.push_back(sizes[d]);
      result.strides.push_back(strides[d]);
    }
  }
  return result;
}

Layout Layout::permuted(IntSpan order) const {
  return {inOrder(sizes, order), inOrder(strides, order), offset};
}

Layout Layout::dimensions(size_t first, size_t end) const {
  return {toInts(IntSpan(sizes).first(end).subspan(first)),
          toInts(IntSpan(strides).first(end).subspan(first))};
}

Ints Layout::memoryOrder() const {
  Ints order = identityOrder(rank());
  std::ranges::sort(order, [&](int64_t a, int64_t b) {
    return strides[a] != strides[b] ? strides[a] > strides[b] : a < b;
  });
  return order;
}

Ints Layout::sizesInMemory() const {
  return isContiguous() ? sizes : inOrder(sizes, memoryOrder());
}

Layout Layout::expanded(IntSpan target) const {
  ensure(target.size() >= rank(), "cannot broadcast to fewer dimensions");
  Layout result{toInts(target), Ints(target.size(), 0), offset};
  const size_t added = target.size() - rank();
  for (size_t d = 0; d < rank(); ++d) {
    ensure(sizes[d] == 1 || sizes[d] == target[added + d], "shapes do not broadcast");
    if (sizes[d] != 1) result.strides[added + d] = strides[d];
  }
  return result;
}

std::optional<Layout> compose(const Layout& outer, const Layout& inner) {
  const Layout source = inner.coalesced();
  std::vector<Range> ranges;
  for (const int64_t size : outer.sizes) ranges.push_back({0, size - 1});
  const Affine position{outer.offset, outer.strides};
  Affine result{source.offset, Ints(outer.rank())};
  if (source.rank() == 1) {
    result.addScaled(position, source.strides[0]);
  } else if (const auto coordinates = toCoordinates(position, ranges, source.sizes)) {
    for (size_t d = 0; d < source.rank(); ++d)
      result.addScaled((*coordinates)[d], source.strides[d]);
  } else {
    return std::nullopt;
  }
  return Layout{outer.sizes, std::move(result.strides), result.offset};
}

Ints identityOrder(size_t rank) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Ints inOrder(IntSpan list, IntSpan order) {
  Ints result(order.size());
  for (size_t d = 0; d < order.size(); ++d) result[d] = list[order[d]];
  return result;
}

Ints inverseOf(IntSpan order) {
  Ints inverse(order.size());
  for (size_t d = 0; d < order.size(); ++d) inverse[order[d]] = static_cast<int64_t>(d);
  return inverse;
}

}  // namespace weft
