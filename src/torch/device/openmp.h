#pragma once

#include <functional>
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

/// The two halves of a parallel region, in which the others run `worker` and the caller goes on.
/// The first returns the size of the team.
int startParallelRegion(const std::function<void(int member, int size)>& worker);
void endParallelRegion();

/// Ends the calling thread's team. It starts another when it needs one.
void dismissTeam();

/// If OpenMP binds its threads, as under OMP_PROC_BIND: all the processors that it binds them to.
std::optional<Affinity> placesOfBoundThreads();

}  // namespace weft::aten
