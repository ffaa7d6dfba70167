#pragma once

#include <utility>

#include "support/immovable.h"

namespace weft {

/// Calls a function at the end of a scope, however that comes.
template <typename Function>
class ScopeExit : Immovable {
 public:
  explicit ScopeExit(Function function) : function_(std::move(function)) {}
  ~ScopeExit() { function_(); }

 private:
  Function function_;
};

}  // namespace weft
