#pragma once

#include <string>

#include "runtime/team.h"
#include "support/ints.h"

namespace weft {

/// Times each task, to find how long work would take on more cores than the machine has. Steps are
/// cut up for the host's number of threads as usual, but one thread runs all the tasks. Time that
/// goes to other processes is left out.
///
/// It is started and stopped only while the executor is idle.
class Census {
 public:
  /// Times are in nanoseconds.
  struct Step {
    std::string name;
    /// Outside its jobs.
    int64_t serial = 0;
    /// For each job, its tasks.
    std::vector<Ints> jobs;
  };

  static void start();
  static std::vector<Step> stop();
  /// Null unless it has been started.
  static Census* current();

  void beginStep();
  void runTasks(int64_t count, TaskRef task);
  void endStep(std::string name);

 private:
  /// The time since it was last called.
  int64_t lap();

  std::vector<Step> steps_;
  Step present_;
  int64_t last_reading_ = 0;
  /// How far the wall's clock is ahead of the thread's.
  int64_t time_away_ = 0;
};

}  // namespace weft
