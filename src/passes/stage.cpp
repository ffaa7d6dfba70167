#include "passes/stage.h"

#include <algorithm>

namespace weft {

int64_t iterationCount(const Loops& loops) {
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.extent;
  return count;
}

int64_t innerCount(const Loops& loops) {
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.inner ? loop.extent : 1;
  return count;
}

void coalesce(Loops& loops, std::vector<Affine>& addresses) {
  for (size_t d = loops.size(); d-- > 1;) {
    const auto continues = [&](const Affine& address) {
      return address.strides[d - 1] == address.strides[d] * loops[d].extent;
    };
    if (loops[d - 1].inner != loops[d].inner || !std::ranges::all_of(addresses, continues))
      continue;
    const auto before = static_cast<ptrdiff_t>(d - 1);
    loops[d].extent *= loops[d - 1].extent;
    loops.erase(loops.begin() + before);
    for (Affine& address : addresses) address.strides.erase(address.strides.begin() + before);
  }
}

}  // namespace weft
