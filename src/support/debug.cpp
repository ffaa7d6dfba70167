#include "support/debug.h"

#include <atomic>
#include <cstdlib>
#include <iostream>

namespace weft {

namespace {

std::atomic<long>& chosenLevel() {
  static std::atomic<long> level = [] {
    const char* text = std::getenv("WEFT_DEBUG");
    return text == nullptr ? 0 : std::strtol(text, nullptr, 10);
  }();
  return level;
}

}  // namespace

bool isDebugging(DebugLevel level) { return chosenLevel() >= static_cast<long>(level); }

void raiseDebugLevel(DebugLevel level) {
  if (!isDebugging(level)) chosenLevel() = static_cast<long>(level);
}

void debugPrint(std::string_view text) { std::cerr << "weft: " + std::string(text) + '\n'; }

}  // namespace weft
