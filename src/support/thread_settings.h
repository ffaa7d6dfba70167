#pragma once

#include <sched.h>

#include <cstdint>

namespace weft {

/// What a thread sets for itself, and eager's operators obey. The work that it records runs under
/// the same.
struct ThreadSettings {
  /// The calling thread's way of rounding and of treating denormals.
  static uint64_t currentFloatMode();
  /// Gives the calling thread this float mode.
  void applyFloatMode() const;

  friend bool operator==(const ThreadSettings&, const ThreadSettings&) = default;

  int thread_count = 0;
  uint64_t float_mode = 0;
};

/// The processors that a thread may run on.
struct Affinity {
  static Affinity ofThisThread();
  /// To the calling thread.
  void apply() const;

  friend bool operator==(const Affinity& a, const Affinity& b) {
    return CPU_EQUAL(&a.processors, &b.processors);
  }

  cpu_set_t processors{};
};

}  // namespace weft
