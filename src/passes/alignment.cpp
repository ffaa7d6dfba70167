#include "passes/alignment.h"

#include <algorithm>

namespace weft {

Affine LoopMap::operator()(const Affine& address) const {
  Affine result{address.offset, Ints(steps_.size())};
  for (size_t d = 0; d < steps_.size(); ++d) {
    result.strides[d] = address.stride(steps_[d].from) * steps_[d].scale;
  }
  return result;
}

std::optional<Alignment> align(const Loops& parent, const std::vector<bool>& shared,
                               const Loops& child) {
  const bool must_agree = innerCount(parent) > 1 && innerCount(child) > 1;
  Alignment result;
  size_t g = 0;
  int64_t child_left = child.empty() ? 1 : child[0].extent;
  for (size_t h = 0; h < parent.size(); ++h) {
    if (!shared[h]) {
      result.loops.push_back(parent[h]);
      result.parent.follow(h, 1);
      result.child.ignore();
      continue;
    }
    // Both sides are cut at every boundary that either has, outermost first.
    for (int64_t parent_left = parent[h].extent; parent_left > 1;) {
      if (g == child.size()) return std::nullopt;
      const int64_t extent = std::min(parent_left, child_left);
      if (parent_left % extent != 0 || child_left % extent != 0) return std::nullopt;
      if (must_agree && parent[h].inner != child[g].inner) return std::nullopt;
      parent_left /= extent;
      child_left /= extent;
      result.loops.push_back({extent, parent[h].inner || child[g].inner});
      result.parent.follow(h, parent_left);
      result.child.follow(g, child_left);
      if (child_left == 1 && ++g < child.size()) child_left = child[g].extent;
    }
  }
  if (g != child.size()) return std::nullopt;
  return result;
}

}  // namespace weft
