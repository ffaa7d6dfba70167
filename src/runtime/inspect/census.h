#pragma once

#include <map>
#include <string>

#include "runtime/team.h"

namespace weft {

/// Finds how long work would take on more cores than the machine has. Steps are cut into tasks for
/// the host's number of threads as usual, but one thread runs and times them all. It is a bound,
/// since it takes memory to be as quick for many cores as for one. Time that goes to other
/// processes is left out.
///
/// It is started and read only while the executor is idle.
class Census {
 public:
  /// Nanoseconds, of all steps that have one name.
  struct Row {
    int64_t runs = 0;
    /// On one thread.
    int64_t work = 0;
    /// The part of that with fewer tasks than there are threads.
    int64_t narrow_work = 0;
    /// On all of the threads.
    int64_t span = 0;
  };
  using Rows = std::map<std::string, Row>;

  static void start();
  static Rows stop();
  /// Null unless it has been started.
  static Census* current();

  void beginStep();
  void endStep(const std::string& name);
  /// Each task counts for whichever of the threads would be free first.
  void runTasks(int threads, int64_t count, TaskRef task);

 private:
  int64_t now();

  Rows rows_;
  int64_t step_start_ = 0;
  /// Within the present step: what the threads have saved, and the work that had tasks for all.
  int64_t saved_ = 0;
  int64_t wide_work_ = 0;
  int64_t last_reading_ = 0;
  /// How far the wall's clock is ahead of the thread's.
  int64_t time_away_ = 0;
};

}  // namespace weft
