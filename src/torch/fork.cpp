#include "torch/fork.h"

#include <pthread.h>

#include "torch/device.h"

// Clang looks for its own <omp.h>, and GCC's does not suit it.
extern "C" int omp_pause_resource_all(int kind);  // NOLINT(readability-identifier-naming)

namespace weft::aten {

void prepareForForks() {
  const auto before = [] {
    // Copies to and from the device use this thread's team. A child would inherit it without its
    // members, and wait for them for ever. Each side starts another when it needs one.
    constexpr int kSoftPause = 1;
    omp_pause_resource_all(kSoftPause);
    runtime().beforeFork();
  };
  pthread_atfork(before, [] { runtime().afterFork(false); }, [] { runtime().afterFork(true); });
}

}  // namespace weft::aten
