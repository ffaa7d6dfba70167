#include "runtime/kernel_store.h"

#include <utility>

#include "codegen/llvm/fingerprint.h"
#include "runtime/debug.h"

namespace weft {
namespace {

constexpr size_t kLoadedKernels = 8192;
constexpr size_t kMaxSpanName = 120;

}  // namespace

KernelStore::KernelStore(Host& host, Metrics& metrics, std::filesystem::path folder)
    : host_(host),
      metrics_(metrics),
      loaded_(kLoadedKernels),
      disk_(std::move(folder), cpu::generatorFingerprint()) {}

std::string KernelStore::accountOf(const Request& request, const CallSite& site) {
  const std::string purpose = " for " + request.step + placeOf(site) + ": ";
  if (const Tile* tile = std::get_if<Tile>(&request.source)) {
    return "compiling a microkernel" + purpose + "it is the first of " + toString(*tile);
  }
  return "compiling a kernel" + purpose +
         history_.add(std::get<Kernel>(request.source), request.step);
}

void KernelStore::fulfilRequests(const CallSite& site) {
  const std::vector<std::pair<std::string, Request>> jobs(
      std::make_move_iterator(requests_.begin()), std::make_move_iterator(requests_.end()));
  requests_.clear();
  if (jobs.empty()) return;
  std::vector<std::string> accounts;
  std::string names;
  for (const auto& [key, request] : jobs) {
    accounts.push_back(accountOf(request, site));
    if (names.size() < kMaxSpanName) names += (names.empty() ? "" : ", ") + request.step;
  }
  const auto span = host_.span("compile", names);
  parallelFor(host_, std::ssize(jobs), [&](int64_t job) {
    const Source& source = jobs[job].second.source;
    jobs[job].second.code->load(disk_.findOrMake(jobs[job].first, [&] {
      metrics_.add(Counter::KernelsCompiled);
      metrics_.addCompile(std::move(accounts[job]));
      const Kernel* kernel = std::get_if<Kernel>(&source);
      if (kernel != nullptr && isDebugging(DebugLevel::Code)) debugPrint(toString(*kernel));
      return std::visit([](const auto& each) { return cpu::objectOf(each); }, source);
    }));
  });
  for (const auto& [key, request] : jobs) loaded_.insert(key, request.code, 1);
}

}  // namespace weft
