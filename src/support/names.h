#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

/// A number that stands for a name, such as an operator's, until the process ends.
int64_t internName(std::string_view name);
std::string_view internedName(int64_t number);

}  // namespace weft
