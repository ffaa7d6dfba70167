#include "torch/library/errors.h"

#include <c10/util/Exception.h>

#include <atomic>

#include "runtime/record/caller.h"

namespace weft::aten {
namespace {

/// A program that never waits may give the same warning in every step.
constexpr size_t kMaxHeldWarnings = 256;

/// It has no lock, which a fork could leave held.
class WarningHolder final : public c10::WarningHandler {
 public:
  using Warnings = std::vector<c10::Warning>;

  static WarningHolder& instance() {
    static auto* holder = new WarningHolder();
    return *holder;
  }

  /// Only the executor thread adds.
  void process(const c10::Warning& warning) override {
    std::unique_ptr<Warnings> all = take();
    if (!all) all = std::make_unique<Warnings>();
    if (all->size() < kMaxHeldWarnings) all->push_back(warning);
    held_ = all.release();
  }

  std::unique_ptr<Warnings> take() { return std::unique_ptr<Warnings>(held_.exchange(nullptr)); }

 private:
  std::atomic<Warnings*> held_ = nullptr;
};

/// The types come before their bases.
template <typename Error, typename... Others>
std::exception_ptr copyWithContext(const std::exception_ptr& error, const char* context) {
  try {
    std::rethrow_exception(error);
  } catch (const Error& original) {
    Error copy = original;
    copy.add_context(context);
    return std::make_exception_ptr(copy);
  } catch (...) {
    if constexpr (sizeof...(Others) > 0) return copyWithContext<Others...>(error, context);
    return std::make_exception_ptr(std::runtime_error(messageOf(error) + " (" + context + ")"));
  }
}

}  // namespace

std::exception_ptr errorOf(ErrorKind kind, const std::string& message) {
  const c10::SourceLocation where{"check", __FILE__, __LINE__};
  if (kind == ErrorKind::Index) return std::make_exception_ptr(c10::IndexError(where, message));
  return std::make_exception_ptr(c10::Error(where, message));
}

bool isTorchOutOfMemory(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const c10::OutOfMemoryError&) {
    return true;
  } catch (...) {
    return false;
  }
}

std::exception_ptr withContext(const std::exception_ptr& error, const char* context) {
  return copyWithContext<c10::IndexError, c10::ValueError, c10::TypeError, c10::NotImplementedError,
                         c10::OutOfMemoryError, c10::LinAlgError, c10::DistBackendError,
                         c10::Error>(error, context);
}

void holdThisThreadsWarnings() {
  c10::WarningUtils::set_warning_handler(&WarningHolder::instance());
}

void issueHeldWarnings() {
  if (const auto warnings = WarningHolder::instance().take()) {
    for (const c10::Warning& warning : *warnings) c10::warn(warning);
  }
}

}  // namespace weft::aten
