#pragma once

#include <optional>

#include "passes/stage.h"

namespace weft {

/// Rewrites addresses over some loops as addresses over finer ones.
struct LoopMap {
  /// A new loop advances the old loop `from` by `scale`, which is 0 if the old loops lack it.
  struct Entry {
    size_t from = 0;
    int64_t scale = 0;
  };
  std::vector<Entry> entries;

  Affine operator()(const Affine& address) const;
};

/// Loops that serve for two iteration spaces.
struct Alignment {
  Loops loops;
  LoopMap parent;
  LoopMap child;
};

/// Lays the `child` loops over those `parent` loops that are `shared`, splitting either where
/// needed. If both have inner loops they must agree on them; otherwise the inner loops of the one
/// apply to both.
std::optional<Alignment> align(const Loops& parent, const std::vector<bool>& shared,
                               const Loops& child);

}  // namespace weft
