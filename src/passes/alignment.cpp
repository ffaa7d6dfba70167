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

std::optional<Alignment> align(const Loops& host, const std::vector<bool>& shared,
                               const Loops& guest) {
  const bool must_agree = innerCount(host) > 1 && innerCount(guest) > 1;
  Alignment result;
  size_t g = 0;
  int64_t guest_left = guest.empty() ? 1 : guest[0].extent;
  for (size_t h = 0; h < host.size(); ++h) {
    if (!shared[h]) {
      result.loops.push_back(host[h]);
      result.host.follow(h, 1);
      result.guest.ignore();
      continue;
    }
    // Both sides are cut at every boundary that either has, outermost first.
    for (int64_t host_left = host[h].extent; host_left > 1;) {
      if (g == guest.size()) return std::nullopt;
      const int64_t extent = std::min(host_left, guest_left);
      if (host_left % extent != 0 || guest_left % extent != 0) return std::nullopt;
      if (must_agree && host[h].inner != guest[g].inner) return std::nullopt;
      host_left /= extent;
      guest_left /= extent;
      result.loops.push_back({extent, host[h].inner || guest[g].inner});
      result.host.follow(h, host_left);
      result.guest.follow(g, guest_left);
      if (guest_left == 1 && ++g < guest.size()) guest_left = guest[g].extent;
    }
  }
  if (g != guest.size()) return std::nullopt;
  return result;
}

}  // namespace weft
