#include "torch/device.h"
#include "weft/weft.h"

namespace weft {

c10::Device device() {
  aten::registerDevice();
  return aten::device();
}

void sync(bool wait) {
  wait ? aten::runtime().synchronize() : aten::runtime().flush(FlushCause::Sync);
}

}  // namespace weft
