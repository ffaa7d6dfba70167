#include "torch/profiler.h"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include "torch/device.h"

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

class ProfilerSpan final : public Span {
 public:
  explicit ProfilerSpan(const std::string& name) {
    if (borrows_profiler && !at::hasThreadLocalCallbacks()) {
      own_state_.emplace();
      lent_state->install();
    }
    record_.emplace(at::RecordScope::FUNCTION);
    if (record_->isActive()) record_->before(name);
  }
  ProfilerSpan(const ProfilerSpan&) = delete;
  ProfilerSpan& operator=(const ProfilerSpan&) = delete;
  ~ProfilerSpan() override {
    record_.reset();
    if (own_state_) own_state_->install();
  }

 private:
  std::optional<ProfilerState> own_state_;
  std::optional<at::RecordFunction> record_;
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
    runtime().drain();
    lent_state.reset();
  });
  runtime().flush(FlushCause::Sync);
  runtime().drain();
}

void borrowProfilerOnThisThread() { borrows_profiler = true; }

std::unique_ptr<Span> profilerSpan(std::string_view kind, std::string_view detail) {
  if (!is_profiling) return nullptr;
  return std::make_unique<ProfilerSpan>(c10::str("weft::", kind, ' ', detail));
}

}  // namespace weft::aten
