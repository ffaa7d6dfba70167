#include "support/thread_settings.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace weft {

#if defined(__x86_64__)

uint64_t ThreadSettings::currentFloatMode() { return _mm_getcsr() & ~_MM_EXCEPT_MASK; }

void ThreadSettings::applyFloatMode() const { _mm_setcsr(static_cast<unsigned>(float_mode)); }

#else

uint64_t ThreadSettings::currentFloatMode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}

void ThreadSettings::applyFloatMode() const { asm volatile("msr fpcr, %0" : : "r"(float_mode)); }

#endif

// These two fail, and change nothing, on a machine with more processors than the set can name.

Affinity Affinity::ofThisThread() {
  Affinity own;
  sched_getaffinity(0, sizeof(own.processors), &own.processors);
  return own;
}

void Affinity::apply() const { sched_setaffinity(0, sizeof(processors), &processors); }

}  // namespace weft
