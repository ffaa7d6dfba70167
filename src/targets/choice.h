#pragma once

#include "targets/backend.h"

// The one place that knows which targets there are. WEFT_TARGET chooses, and is read once.

namespace weft {

struct TargetChoice {
  explicit TargetChoice(Host& host);

  /// Why the target cannot be used, in a full sentence. Asking opens no device.
  std::optional<std::string> obstacle(int device) const;
  /// Why it is this one, for `weft info`.
  std::string reason() const;

  /// As the user gave it, or the default.
  std::string name;
  /// The default's, if there is no such target.
  std::unique_ptr<Backend> backend;
};

}  // namespace weft
