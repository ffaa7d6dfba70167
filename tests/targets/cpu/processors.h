#pragma once

#include "targets/cpu/processor.h"

namespace weft::testing {

// Their names promise nothing, so all that is used follows from the features.

inline cpu::Processor x86(const std::string& features) {
  return {"x86_64-linux-gnu", "x86-64", features};
}
inline cpu::Processor arm(const std::string& features) {
  return {"aarch64-linux-gnu", "generic", features};
}

}  // namespace weft::testing
