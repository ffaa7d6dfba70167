#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/StreamGuard.h>

namespace weft::aten {

/// While it exists, the library's work on this thread is in order with the device's, which all goes
/// to the default stream. It does nothing if the library is the host's.
class OnDeviceStream {
 public:
  OnDeviceStream();

 private:
  c10::OptionalStreamGuard guard_;
};

/// `target.copy_(source)`, where one is a library tensor and the other is the program's own, on
/// such a device. The copy falls in order on the program's current stream too.
void copyAcrossStreams(const at::Tensor& target, const at::Tensor& source, c10::Device programs);

}  // namespace weft::aten
