#include "runtime/trace.h"

namespace weft {

const Memory& Buffer::contents() const {
  if (!memory) {
    throw std::runtime_error("weft: this tensor has no value, because computing it failed earlier");
  }
  return memory;
}

}  // namespace weft
