#pragma once

#include <pjrt_c_api.h>

#include <functional>
#include <memory>
#include <stdexcept>

#include "support/immovable.h"
#include "targets/pjrt/discovery.h"

/// Calls one of a plugin's functions with the named fields, and returns them with what it has
/// filled in. It throws a PluginError.
#define WEFT_PJRT(plugin, function, ...)     \
  (plugin).call(                             \
      #function, &PJRT_Api::PJRT_##function, \
      PJRT_##function##_Args{.struct_size = PJRT_##function##_Args_STRUCT_SIZE, __VA_ARGS__})

namespace weft::pjrt {

class PluginError : public std::runtime_error {
 public:
  PluginError(const std::string& message, PJRT_Error_Code code)
      : std::runtime_error(message), code(code) {}

  PJRT_Error_Code code;
};

/// Something of the plugin's, which is given back when the last copy goes.
template <typename Object>
using Handle = std::shared_ptr<Object>;

/// A loaded library that implements PJRT's C interface. It stays loaded.
class Plugin : Immovable {
 public:
  /// Throws Unavailable, with what to do.
  explicit Plugin(PluginFile file);

  const PluginFile& file() const { return file_; }
  /// Of the interface, such as "0.81".
  std::string version() const;

  template <typename Arguments>
  Arguments call(const char* name, PJRT_Error* (*PJRT_Api::*function)(Arguments*),
                 Arguments arguments) const {
    if (api_->*function == nullptr)
      throw PluginError(file_.name + " lacks " + name, PJRT_Error_Code_UNIMPLEMENTED);
    if (PJRT_Error* error = (api_->*function)(&arguments)) throw take(error);
    return arguments;
  }

  Handle<PJRT_Buffer> own(PJRT_Buffer* buffer) const;
  Handle<PJRT_Event> own(PJRT_Event* event) const;
  Handle<PJRT_Executable> own(PJRT_Executable* executable) const;
  Handle<PJRT_LoadedExecutable> own(PJRT_LoadedExecutable* executable) const;

  // These two take over an event, which may be null.
  void await(PJRT_Event* event) const;
  /// `then` is given the error, if there is one. It is called on any thread, and maybe at once.
  void whenReady(PJRT_Event* event, std::function<void(const PluginError*)> then) const;

 private:
  PluginError take(PJRT_Error* error) const;

  PluginFile file_;
  const PJRT_Api* api_;
};

}  // namespace weft::pjrt
