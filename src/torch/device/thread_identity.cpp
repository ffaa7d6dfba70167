#include "torch/device/device.h"

#include <c10/core/AutogradState.h>
#include <c10/util/ThreadLocalDebugInfo.h>

// PyTorch hands a thread's stack of "debug info" on to the threads that work for it.

namespace weft::aten {
namespace {

using DebugStack = c10::ThreadLocalDebugInfo;

struct CallerInfo final : c10::DebugInfoBase {
  std::shared_ptr<Caller> caller = std::make_shared<Caller>();
};

/// In older releases of PyTorch the kinds are an enumeration, and in newer ones addresses.
template <typename Kind = c10::DebugInfoKind>
Kind callerKind() {
  if constexpr (std::is_enum_v<Kind>) {
    constexpr int kUnusedNumber = 119;
    return static_cast<Kind>(kUnusedNumber);
  } else {
    static constexpr std::string_view kName = "WEFT_CALLER";
    return Kind(&kName);
  }
}

/// Null unless a profiler's state is on top of the stack.
std::shared_ptr<c10::DebugInfoBase> popProfiler() {
  if (DebugStack::get(c10::DebugInfoKind::PROFILER_STATE) == nullptr) return nullptr;
  try {
    DebugStack::_peek(c10::DebugInfoKind::PROFILER_STATE);
  } catch (const c10::Error&) {
    return nullptr;
  }
  return DebugStack::_pop(c10::DebugInfoKind::PROFILER_STATE);
}

}  // namespace

Caller& currentCaller() {
  if (auto* known = DebugStack::get(callerKind())) return *static_cast<CallerInfo*>(known)->caller;
  // A backward pass only records, so handing it to another thread would cost more than it does.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  const auto info = std::make_shared<CallerInfo>();
  // A profiler that is running must find itself on top when it stops.
  std::shared_ptr<c10::DebugInfoBase> profiler = popProfiler();
  DebugStack::_push(callerKind(), info);
  if (profiler) DebugStack::_push(c10::DebugInfoKind::PROFILER_STATE, std::move(profiler));
  return *info->caller;
}

}  // namespace weft::aten
