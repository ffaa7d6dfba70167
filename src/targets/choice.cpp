#include "targets/choice.h"

#include "targets/cpu/target.h"
#include "targets/cuda/torch/backend.h"
#include "targets/pjrt/torch/backend.h"

namespace weft {
namespace {

struct Option {
  std::string_view name;
  std::unique_ptr<Backend> (*make)(Host& host);
  bool is_experimental = false;
};

std::unique_ptr<Backend> onCpu(Host& host) {
  return std::make_unique<Backend>(cpu::makeTarget(host));
}

/// The first is the default.
constexpr std::array kOptions{Option{"cpu", onCpu},
                              Option{"cuda", cuda::makeBackend, /*is_experimental=*/true},
                              Option{"pjrt", pjrt::makeBackend, /*is_experimental=*/true}};

std::string variable(const char* name) {
  const char* given = std::getenv(name);
  return given == nullptr ? "" : given;
}

/// What the environment asks for.
struct Wish {
  std::string name;
  /// The setting that asks, as a clause.
  std::string cause;
};

/// PyTorch/XLA's setting names a plugin. The CPU's is slower than weft's own target, and so serves
/// only a process that needs several devices: a rank has one.
Wish wishFromPjrtDevice() {
  std::string plugin = variable("PJRT_DEVICE");
  if (plugin.empty()) return {};
  const std::string cause = "PJRT_DEVICE is " + plugin;
  for (char& letter : plugin)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  const auto is_several = [](const char* name) {
    return std::strtol(variable(name).c_str(), nullptr, 10) > 1;
  };
  if (plugin == "cpu" && (!is_several("CPU_NUM_DEVICES") || is_several("WORLD_SIZE")))
    return {"cpu", cause + ", and this process needs one device"};
  setenv("WEFT_PJRT_PLUGIN", plugin.c_str(), /*replace=*/0);
  return {"pjrt", cause};
}

const Wish& wish() {
  static const auto* wish = [] {
    const std::string name = variable("WEFT_TARGET");
    return new Wish(name.empty() ? wishFromPjrtDevice() : Wish{name, "WEFT_TARGET is " + name});
  }();
  return *wish;
}

std::string_view wantedName() { return wish().name; }

const Option* optionNamed(std::string_view name) {
  const auto* found = std::ranges::find(kOptions, name, &Option::name);
  return found == kOptions.end() ? nullptr : found;
}

}  // namespace

TargetChoice::TargetChoice(Host& host)
    : name(wantedName().empty() ? kOptions[0].name : wantedName()) {
  const Option* option = optionNamed(name);
  backend = (option != nullptr ? *option : kOptions[0]).make(host);
}

std::optional<std::string> TargetChoice::obstacle(int device) const {
  if (optionNamed(name) == nullptr) {
    std::string names;
    for (const Option& option : kOptions)
      names.append(names.empty()                 ? ""
                   : &option == &kOptions.back() ? " or "
                                                 : ", ")
          .append(option.name);
    return "WEFT_TARGET must be " + names + ", but it is '" + name + "'";
  }
  if (backend->target->isOpen(device)) return std::nullopt;
  const std::optional<std::string> cause = backend->obstacle(device);
  if (!cause) return std::nullopt;
  return wish().cause + ", but " + *cause + ". Unset it to run weft on the CPU.";
}

std::string TargetChoice::reason() const {
  if (const Option* option = optionNamed(wantedName())) {
    return wish().cause + (option->is_experimental ? "; this target is experimental" : "");
  }
  const std::optional<std::string> lack = cuda::lackOfGpus();
  return lack ? "WEFT_TARGET is not set, and " + *lack
              : "WEFT_TARGET is not set; PyTorch sees a GPU, but the experimental target cuda is "
                "opt-in";
}

}  // namespace weft
