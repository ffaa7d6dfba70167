#include "targets/choice.h"

#include "targets/cpu/torch/backend.h"
#include "targets/cuda/torch/backend.h"
#include "targets/pjrt/torch/backend.h"

namespace weft {
namespace {

struct Option {
  std::string_view name;
  std::unique_ptr<Backend> (*make)(Host& host);
  bool is_experimental = false;
};

/// The first is the default.
constexpr std::array kOptions{Option{"cpu", cpu::makeBackend},
                              Option{"cuda", cuda::makeBackend, /*is_experimental=*/true},
                              Option{"pjrt", pjrt::makeBackend, /*is_experimental=*/true}};

std::string_view wantedName() {
  static const auto* name = [] {
    const char* given = std::getenv("WEFT_TARGET");
    return new std::string(given == nullptr ? "" : given);
  }();
  return *name;
}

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
  return "WEFT_TARGET is " + name + ", but " + *cause + ". Unset it to run weft on the CPU.";
}

std::string TargetChoice::reason() const {
  if (const Option* option = optionNamed(wantedName())) {
    return "WEFT_TARGET is " + name +
           (option->is_experimental ? "; this target is experimental" : "");
  }
  const std::optional<std::string> lack = cuda::lackOfGpus();
  return lack ? "WEFT_TARGET is not set, and " + *lack
              : "WEFT_TARGET is not set; PyTorch sees a GPU, but the experimental target cuda is "
                "opt-in";
}

}  // namespace weft
