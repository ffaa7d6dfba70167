#pragma once

#include <string_view>

namespace weft {

/// What each value of the variable WEFT_DEBUG adds to standard error.
enum class DebugLevel : unsigned char { Compiles = 1, Flushes = 2, Code = 3 };

bool isDebugging(DebugLevel level);
/// Prints at least as much as `level` asks for, from now on.
void raiseDebugLevel(DebugLevel level);
void debugPrint(std::string_view text);

}  // namespace weft
