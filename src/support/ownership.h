#pragma once

#include <cstdint>
#include <memory>

namespace weft {

/// Whether exactly `count` pointers share the object. If so, whatever its former owners did with it
/// is over, on any thread.
template <typename Object>
bool hasOwners(const std::shared_ptr<Object>& pointer, int64_t count) {
  if (pointer.use_count() != count) return false;
  // Reading the count orders nothing, but letting go of a copy does. Unlike a fence, it is
  // understood by ThreadSanitizer.
  std::shared_ptr<Object>(pointer).reset();
  return true;
}

}  // namespace weft
