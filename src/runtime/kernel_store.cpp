#include "runtime/kernel_store.h"

#include <utility>

#include "codegen/llvm/fingerprint.h"
#include "runtime/debug.h"

namespace weft {
namespace {

constexpr size_t kLoadedKernels = 8192;

std::string describe(const Kernel& kernel) {
  return "a kernel of " + std::to_string(kernel.code.size()) + " instructions" +
         (isDebugging(DebugLevel::Code) ? "\n" + toString(kernel) : "");
}

std::string describe(const Tile& tile) { return "a microkernel for " + toString(tile); }

}  // namespace

KernelStore::KernelStore(Host& host, Metrics& metrics, std::filesystem::path folder)
    : host_(host),
      metrics_(metrics),
      loaded_(kLoadedKernels),
      disk_(std::move(folder), cpu::generatorFingerprint()) {}

std::string KernelStore::compile(const Source& source) {
  metrics_.add(Counter::KernelsCompiled);
  return std::visit(
      [](const auto& kernel) {
        if (isDebugging(DebugLevel::Compiles)) debugPrint("compiling " + describe(kernel));
        return cpu::objectOf(kernel);
      },
      source);
}

void KernelStore::fulfilRequests() {
  const std::vector<std::pair<std::string, Request>> jobs(
      std::make_move_iterator(requests_.begin()), std::make_move_iterator(requests_.end()));
  requests_.clear();
  parallelFor(host_, std::ssize(jobs), [&](int64_t job) {
    const Request& request = jobs[job].second;
    request.code->load(disk_.findOrMake(jobs[job].first, [&] { return compile(request.source); }));
  });
  for (const auto& [key, request] : jobs) loaded_.insert(key, request.code, 1);
}

}  // namespace weft
