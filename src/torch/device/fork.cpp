#include "torch/device/fork.h"

#include <pthread.h>

#include "torch/device/device.h"
#include "torch/device/openmp.h"

namespace weft::aten {

void prepareForForks() {
  const auto before = [] {
    // Copies to and from the device use this thread's team. A child would inherit it without its
    // members, and wait for them for ever.
    dismissTeam();
    runtime().beforeFork();
  };
  pthread_atfork(before, [] { runtime().afterFork(false); }, [] { runtime().afterFork(true); });
}

}  // namespace weft::aten
