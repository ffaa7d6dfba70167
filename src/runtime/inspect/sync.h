#pragma once

#include "runtime/host.h"
#include "runtime/inspect/metrics.h"

namespace weft {

class Tracer;

/// One occasion on which the program starts work or waits for it, which is put down to a cause and
/// a line. Making one refuses it, if the caller has forbidden that. No lock may be held.
class Sync : Immovable {
 public:
  enum class Kind : bool { Starts, Waits };

  Sync(Tracer& tracer, const Reason& reason, Kind kind = Kind::Waits);
  ~Sync();  // NOLINT(bugprone-exception-escape)

  const FlushCause cause;
  const CallSite site;
  /// What it adds to the metrics at its end.
  SyncTally tally;

 private:
  Metrics& metrics_;
  std::unique_ptr<Span> span_;
};

}  // namespace weft
