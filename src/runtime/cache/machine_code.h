#pragma once

#include <memory>

namespace weft {

/// One loaded function. It is freed with this object.
struct MachineCode {
  std::shared_ptr<void> function;

  template <typename Function>
  Function as() const {
    return reinterpret_cast<Function>(function.get());
  }
};

}  // namespace weft
