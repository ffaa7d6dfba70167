#pragma once

namespace weft {

/// The base of a class that can be neither copied nor moved, such as a guard.
struct Immovable {
  Immovable() = default;
  Immovable(const Immovable&) = delete;
  Immovable& operator=(const Immovable&) = delete;
};

}  // namespace weft
