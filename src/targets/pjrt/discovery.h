#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace weft::pjrt {

struct PluginFile {
  /// That of its package, such as `xla_cpu_pjrt`.
  std::string name;
  std::filesystem::path path;
};

/// The one that `wanted` names, by a path or by part of its name; or else the only one in the
/// folders where Python's packages are. Throws Unavailable, with what to do.
PluginFile findPlugin(const std::string& wanted, std::span<const std::filesystem::path> folders);

}  // namespace weft::pjrt
