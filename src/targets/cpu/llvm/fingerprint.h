#pragma once

#include <string>

namespace weft::cpu {

inline constexpr size_t kDigestLength = 32;

/// A hash in lower-case hexadecimal digits. It finds accidents, and is no defence against forgery.
std::string digestOf(std::string_view bytes);

/// Equal in two processes only if they generate the same code: it names this build of the library,
/// and the host's processor. Empty if the library was linked without a build id.
std::string generatorFingerprint();

}  // namespace weft::cpu
