#include "stablehlo/cells.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace weft::stablehlo {

int64_t reachOf(std::span<const Cell::Walk> walks) {
  int64_t reach = 0;
  for (const Cell::Walk& walk : walks) reach += (walk.count - 1) * walk.step;
  return reach;
}

Cells cellsOf(const Layout& layout, IntSpan sizes) {
  int64_t offset = layout.offset;
  std::vector<Cell::Walk> walks;
  for (int64_t d = 0; d < std::ssize(layout.sizes); ++d) {
    const int64_t count = layout.sizes[d];
    const int64_t stride = layout.strides[d];
    if (count == 1 || stride == 0) continue;
    if (stride < 0) offset += (count - 1) * stride;
    walks.push_back({d, count, std::abs(stride), stride < 0});
  }
  std::ranges::stable_sort(walks, std::greater(), &Cell::Walk::step);

  // The value can be cut into rows of a length if the walks with shorter steps stay in one row, and
  // the others move by whole rows.
  const auto canCut = [&](int64_t length) {
    int64_t last = offset % length;
    for (const Cell::Walk& walk : walks) last += walk.step % length == 0 ? 0 : reachOf({&walk, 1});
    return last < length;
  };
  std::set<int64_t, std::greater<>> lengths{product(sizes), 1};
  for (const int64_t length : rowMajorStrides(sizes)) {
    if (canCut(length)) lengths.insert(length);
  }
  for (size_t i = 0; i + 1 < walks.size(); ++i) {
    const auto inner = lengths.lower_bound(walks[i].step);
    if (*inner > walks[i + 1].step) continue;
    const int64_t length = std::gcd(*std::prev(inner), walks[i].step);
    if (length > walks[i + 1].step && canCut(length)) lengths.insert(length);
  }

  Cells cells;
  auto walk = walks.begin();
  for (auto outer = lengths.begin(); *outer > 1; ++outer) {
    const int64_t unit = *std::next(outer);
    Cell& cell = cells.emplace_back(*outer / unit, offset % *outer / unit);
    for (; walk != walks.end() && walk->step >= unit; ++walk)
      cell.walks.emplace_back(*walk).step /= unit;
  }
  return cells;
}

Ints extentsOf(const Cells& cells) {
  Ints extents;
  for (const Cell& cell : cells) extents.push_back(cell.extent);
  return extents;
}

}  // namespace weft::stablehlo
