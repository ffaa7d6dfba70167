#pragma once

#include <string>

#include "runtime/memory/host_pool.h"

namespace weft {

/// The packed copies of one value. They live beside its buffer, and a value never changes, so they
/// cannot go stale. Only the executor thread uses them.
class PackedForms {
 public:
  /// The copy that `key` names, which `fill` writes if it has to be made; or null if keeping it is
  /// not worthwhile. That is so the first time, since most values are used once, and whenever the
  /// copies together would outgrow the value's `value_bytes`. Copies that have fallen out of use
  /// make way, as when a recurrent network turns to its backward pass.
  Memory find(const std::string& key, int64_t bytes, int64_t value_bytes,
              const std::function<void(std::byte*)>& fill);

 private:
  struct Form {
    std::string key;
    int64_t bytes = 0;
    std::unique_ptr<Evictable> copy;
    /// How often it has been asked for in vain since another form was last used.
    int misses = 0;
  };
  std::vector<Form> forms_;
};

}  // namespace weft
