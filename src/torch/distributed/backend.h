#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace weft::aten {

/// The device's backend for one process group. Both arguments are Gloo's, for the same ranks. They
/// are two because the executor starts the device's collectives, and the program the host's.
c10::intrusive_ptr<c10d::Backend> makeBackend(c10::intrusive_ptr<c10d::Backend> for_device,
                                              c10::intrusive_ptr<c10d::Backend> for_host);

}  // namespace weft::aten
