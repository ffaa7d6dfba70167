#pragma once

#include <source_location>
#include <stdexcept>
#include <string>

namespace weft {

/// A bug in Weft. No input from a user should lead here.
class InternalError : public std::logic_error {
 public:
  explicit InternalError(const std::string& what,
                         std::source_location where = std::source_location::current())
      : std::logic_error("weft internal error: " + what + " (in " + where.function_name() + ")") {}
};

inline void ensure(bool condition, const char* what,
                   std::source_location where = std::source_location::current()) {
  if (!condition) [[unlikely]] {
    throw InternalError(what, where);
  }
}

}  // namespace weft
