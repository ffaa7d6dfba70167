#include "runtime/inspect/sync.h"

#include "runtime/record/tracer.h"

namespace weft {

Sync::Sync(Tracer& tracer, const Reason& reason, Kind kind)
    : cause(reason.cause),
      site(tracer.executor().host().callSite()),
      metrics_(tracer.executor().metrics()) {
  Host& host = tracer.executor().host();
  tally.cause = toString(reason, site);
  if (tracer.isCapturing()) throw Uncapturable("it needs " + tally.cause);
  tally.blocks = kind == Kind::Waits;
  tally.count = 1;
  // Blocking is for finding errors, and must not add any. Nor must a setting or a full pool.
  const bool is_exempt = cause == FlushCause::Blocking || cause == FlushCause::Settings ||
                         cause == FlushCause::OutOfMemory;
  if (tally.blocks && !is_exempt && tracer.caller().sync_bans > 0) {
    host.refuseSync(tally.cause + placeOf(site) +
                    " would wait for the device, inside weft.forbid_sync()");
  }
  if (tracer.executor().isNested()) return;

  span_ = host.span(tally.blocks ? "wait for" : "flush for", tally.cause);
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if a few bytes cannot be had.
Sync::~Sync() {
  if (cause < FlushCause::Read && tally.flushes == 0 && tally.wait_nanoseconds == 0) return;
  tally.file = std::move(site.file);
  tally.line = site.line;
  metrics_.addSyncs(std::move(tally));
}

}  // namespace weft
