#include "torch/device/profiler.h"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include "torch/device/device.h"

namespace weft::aten {
namespace {

/// The parts of a thread's state that make it profile, and nothing that changes what operators do.
struct ProfilerState {
  at::RecordFunctionTLS callbacks = at::get_record_function_tls_();
  std::shared_ptr<c10::ThreadLocalDebugInfo> info = c10::ThreadLocalDebugInfo::current();

  void install() const {
    at::set_record_function_tls_(callbacks);
    c10::ThreadLocalDebugInfo::_forceCurrentDebugInfo(info);
  }
};

std::atomic<bool> is_profiling = false;
/// Written only while the executor does not look at it.
std::optional<ProfilerState> lent_state;
thread_local bool borrows_profiler = false;

class ProfilerLoan final : public Span, Immovable {
 public:
  ProfilerLoan() { lent_state->install(); }
  ~ProfilerLoan() override { own_state_.install(); }

 private:
  ProfilerState own_state_;
};

class ProfilerSpan final : public Span {
 public:
  explicit ProfilerSpan(const std::string& name) {
    if (record_.isActive()) record_.before(name);
  }

 private:
  std::unique_ptr<Span> loan_ = borrowProfiler();
  at::RecordFunction record_{at::RecordScope::FUNCTION};
};

}  // namespace

void startProfiling() {
  if (is_profiling) return;
  lent_state.emplace();
  is_profiling = true;
}

void stopProfiling() {
  if (!is_profiling) return;
  const auto stop = c10::make_scope_exit([] {
    is_profiling = false;
    // Another thread may have started more.
    executor().drain();
    lent_state.reset();
  });
  tracer().flush(FlushCause::Sync);
  executor().drain();
}

void borrowProfilerOnThisThread() { borrows_profiler = true; }

std::unique_ptr<Span> borrowProfiler() {
  if (!is_profiling || !borrows_profiler || at::hasThreadLocalCallbacks()) return nullptr;
  return std::make_unique<ProfilerLoan>();
}

std::unique_ptr<Span> profilerSpan(std::string_view kind, std::string_view detail) {
  if (!is_profiling) return nullptr;
  return std::make_unique<ProfilerSpan>(c10::str("weft::", kind, ' ', detail));
}

}  // namespace weft::aten
