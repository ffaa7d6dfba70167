#pragma once

#include <optional>

#include "passes/stage.h"

namespace weft {

/// Rewrites addresses over some loops as addresses over finer ones.
class LoopMap {
 public:
  /// The next new loop advances the old loop `from` by `scale`.
  void follow(size_t from, int64_t scale) { steps_.push_back({from, scale}); }
  /// The next new loop is one that the old loops do not have.
  void ignore() { steps_.push_back({0, 0}); }

  Affine operator()(const Affine& address) const;

 private:
  struct Step {
    size_t from;
    int64_t scale;
  };
  std::vector<Step> steps_;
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
