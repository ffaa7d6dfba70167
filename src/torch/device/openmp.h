#pragma once

#include <optional>

#include "support/immovable.h"
#include "support/thread_settings.h"

namespace weft::aten {

/// Sizes the calling thread's team, and no other's.
void useThreads(int count);

/// While it exists, the calling thread starts no team, which would compete with the executor's.
class WithoutTeam : Immovable {
 public:
  WithoutTeam();
  ~WithoutTeam();

 private:
  int count_;
};

/// Ends the calling thread's team. It starts another when it needs one.
void dismissTeam();

/// If OpenMP binds its threads, as under OMP_PROC_BIND: all the processors that it binds them to.
std::optional<Affinity> placesOfBoundThreads();

}  // namespace weft::aten
