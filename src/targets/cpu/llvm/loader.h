#pragma once

#include <memory>
#include <string_view>

namespace weft::cpu {

/// Links an object file into executable memory, which lives as long as the returned pointer to
/// the function `name`.
std::shared_ptr<void> loadFunction(std::string_view object, const char* name);

}  // namespace weft::cpu
