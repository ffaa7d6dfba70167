#pragma once

#include <string>
#include <string_view>

namespace weft {

inline constexpr size_t kDigestLength = 32;

/// A hash in lower-case hexadecimal digits. It finds accidents, and is no defence against forgery.
std::string digestOf(std::string_view bytes);

/// Names this build of the library. Empty if it was linked without a build id.
std::string buildId();

}  // namespace weft
