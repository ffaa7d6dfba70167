#include "targets/pjrt/plugin.h"

#include <optional>

#include "support/shared_library.h"

namespace weft::pjrt {
namespace {

/// Earlier ones predate the StableHLO that Weft prints.
constexpr int kOldestMinorVersion = 55;

const PJRT_Api* apiOf(const PluginFile& file) {
  // Or XLA would print its notes on standard error. Warnings still come.
  setenv("TF_CPP_MIN_LOG_LEVEL", "1", /*overwrite=*/0);  // NOLINT(concurrency-mt-unsafe)
  void* library = dlopen(file.path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    throw Unavailable("the PJRT plugin cannot be loaded (" + std::string(dlerror()) + ")");
  const auto entry = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  const PJRT_Api* api = entry == nullptr ? nullptr : entry();
  if (api == nullptr) {
    throw Unavailable(file.path.string() +
                      " is not a PJRT plugin. Set WEFT_PJRT_PLUGIN to a library with GetPjrtApi");
  }
  return api;
}

/// A destructor has no one to tell of an error.
template <typename Object>
Handle<Object> handleOf(Object* object, auto destroy) {
  return {object, [destroy](Object* dying) {
            try {
              if (dying != nullptr) destroy(dying);
            } catch (const PluginError&) {  // NOLINT(bugprone-empty-catch)
            }
          }};
}

}  // namespace

Plugin::Plugin(PluginFile file) : file_(std::move(file)), api_(apiOf(file_)) {
  const PJRT_Api_Version& own = api_->pjrt_api_version;
  if (own.major_version != PJRT_API_MAJOR || own.minor_version < kOldestMinorVersion) {
    const std::string major = std::to_string(PJRT_API_MAJOR);
    throw Unavailable("the plugin " + file_.name + " has version " + version() +
                      " of PJRT's interface, and weft needs " + major + '.' +
                      std::to_string(kOldestMinorVersion) + " or a later " + major +
                      ".x. Upgrade " +
                      (own.major_version > PJRT_API_MAJOR ? "weft" : "the plugin"));
  }
  WEFT_PJRT(*this, Plugin_Initialize);
}

std::string Plugin::version() const {
  return std::to_string(api_->pjrt_api_version.major_version) + '.' +
         std::to_string(api_->pjrt_api_version.minor_version);
}

PluginError Plugin::take(PJRT_Error* error) const {
  const auto destroy = [&](PJRT_Error* dying) {
    PJRT_Error_Destroy_Args arguments{PJRT_Error_Destroy_Args_STRUCT_SIZE, nullptr, dying};
    api_->PJRT_Error_Destroy(&arguments);
  };
  PJRT_Error_Message_Args words{PJRT_Error_Message_Args_STRUCT_SIZE, nullptr, error};
  api_->PJRT_Error_Message(&words);
  PJRT_Error_GetCode_Args kind{PJRT_Error_GetCode_Args_STRUCT_SIZE, nullptr, error,
                               PJRT_Error_Code_UNKNOWN};
  destroy(api_->PJRT_Error_GetCode(&kind));
  const std::string message(words.message, words.message_size);
  destroy(error);
  return {"the PJRT plugin " + file_.name + " reports: " + message, kind.code};
}

Handle<PJRT_Buffer> Plugin::own(PJRT_Buffer* buffer) const {
  return handleOf(buffer, [this](auto* it) { WEFT_PJRT(*this, Buffer_Destroy, .buffer = it); });
}

Handle<PJRT_Event> Plugin::own(PJRT_Event* event) const {
  return handleOf(event, [this](auto* it) { WEFT_PJRT(*this, Event_Destroy, .event = it); });
}

Handle<PJRT_Executable> Plugin::own(PJRT_Executable* executable) const {
  return handleOf(executable,
                  [this](auto* it) { WEFT_PJRT(*this, Executable_Destroy, .executable = it); });
}

Handle<PJRT_LoadedExecutable> Plugin::own(PJRT_LoadedExecutable* executable) const {
  return handleOf(executable, [this](auto* it) {
    WEFT_PJRT(*this, LoadedExecutable_Destroy, .executable = it);
  });
}

void Plugin::await(PJRT_Event* event) const {
  const Handle<PJRT_Event> owner = own(event);
  if (event != nullptr) WEFT_PJRT(*this, Event_Await, .event = event);
}

void Plugin::whenReady(PJRT_Event* event, std::function<void(const PluginError*)> then) const {
  if (event == nullptr) {
    then(nullptr);
    return;
  }
  struct Watch {
    const Plugin& plugin;
    Handle<PJRT_Event> event;
    std::function<void(const PluginError*)> then;
  };
  const auto on_ready = [](PJRT_Error* error, void* argument) {
    std::unique_ptr<Watch> watch(static_cast<Watch*>(argument));
    std::optional<PluginError> failure;
    if (error != nullptr) failure = watch->plugin.take(error);
    watch->event.reset();
    watch->then(failure ? &*failure : nullptr);
  };
  // It has to outlast the call too, which may end after the callback.
  const Handle<PJRT_Event> owner = own(event);
  auto* watch = new Watch{*this, owner, std::move(then)};
  try {
    WEFT_PJRT(*this, Event_OnReady, .event = event, .callback = on_ready, .user_arg = watch);
  } catch (const PluginError& error) {
    std::unique_ptr<Watch>(watch)->then(&error);
  }
}

}  // namespace weft::pjrt
