#include "runtime/debug.h"

#include <cstdlib>
#include <iostream>

namespace weft {

bool isDebugging(DebugLevel level) {
  static const long chosen = [] {
    const char* text = std::getenv("WEFT_DEBUG");
    return text == nullptr ? 0 : std::strtol(text, nullptr, 10);
  }();
  return chosen >= static_cast<long>(level);
}

void debugPrint(std::string_view text) { std::cerr << "weft: " + std::string(text) + '\n'; }

}  // namespace weft
