#include "runtime/inspect/cause.h"

#include <array>

namespace weft {

std::string toString(const Reason& reason, const CallSite& site) {
  constexpr std::array kNames{"a sync",
                              "an optimizer step",
                              "the budget",
                              "a head start",
                              "a compiled function",
                              "a collective",
                              "a timed event",
                              "blocking mode",
                              "a failure",
                              "work for another GPU",
                              "a change of settings",
                              "a lack of memory",
                              "a read (copy to the host)",
                              "a read (item)",
                              "a read (bool)",
                              "a read of a size",
                              "an operator that runs at once",
                              "a copy to a CUDA tensor",
                              "a copy to another GPU"};
  if (reason.cause >= FlushCause::Read && !site.purpose.empty()) {
    return "a read (" + std::string(site.purpose) + ")";
  }
  std::string name = kNames[static_cast<size_t>(reason.cause)];
  if (reason.operator_name.empty()) return name;
  return name + " (" + std::string(reason.operator_name) + ")";
}

std::string placeOf(const CallSite& site) {
  return site.file.empty() ? "" : " at " + site.file + ':' + std::to_string(site.line);
}

}  // namespace weft
