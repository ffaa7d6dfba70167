#pragma once

#include <filesystem>

#include "runtime/run/target.h"

namespace weft::pjrt {

/// The devices of a PJRT plugin, which is loaded when one of them is first asked about.
class PluginTarget : public Target {
 public:
  using Target::Target;

  /// Why there are none, if so.
  virtual std::optional<std::string> obstacle() const = 0;
  virtual int deviceCount() const = 0;
};

/// `folders` hold Python's packages. `out_of_memory` throws the program's own exception for that.
std::unique_ptr<PluginTarget> makeTarget(std::vector<std::filesystem::path> folders,
                                         std::function<void(const std::string&)> out_of_memory);

}  // namespace weft::pjrt
