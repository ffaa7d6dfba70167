#pragma once

#include "runtime/cache/plan_cache.h"

namespace weft {

/// Runs traces on the calling thread, and sees them through their failures.
class Runner {
 public:
  Runner(Host& host, Target& target, PlanCache& plans, Metrics& metrics)
      : host_(host), target_(target), plans_(plans), metrics_(metrics) {}

  /// Fills the buffers of a trace's outputs. A failure goes to the caller that recorded it.
  ///
  /// As in eager, the writes before a failing operator take effect and the later ones do not: the
  /// trace is cut back and run again. One that cannot be planned, or does not fit, runs in halves.
  void run(Trace& trace);
  /// The values of any of a trace's nodes, unless it fails. The trace and its inputs stay as they
  /// are.
  std::optional<std::vector<Memory>> evaluate(const Trace& trace, NodeSpan nodes);

 private:
  struct Error {
    std::exception_ptr exception;
    NodeId node;
    /// If there was none, any operator may be the cause.
    bool has_plan = false;
    bool is_committed = false;
  };

  std::optional<Error> attempt(Trace& trace, Metrics* metrics);

  Host& host_;
  Target& target_;
  PlanCache& plans_;
  Metrics& metrics_;
};

}  // namespace weft
