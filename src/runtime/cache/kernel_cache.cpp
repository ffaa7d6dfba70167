#include "runtime/cache/kernel_cache.h"

#include <algorithm>
#include <utility>

#include "runtime/run/devices.h"
#include "support/debug.h"
#include "targets/cpu/llvm/fingerprint.h"
#include "targets/cuda/gpu.h"
#include "targets/cuda/source/nvrtc.h"
#include "targets/cuda/source/prelude.h"
#include "targets/cuda/source/printer.h"

namespace weft {
namespace {

constexpr size_t kLoadedKernels = 8192;
constexpr size_t kMaxSpanName = 120;

std::string compile(const KernelCache::Source& source, const cuda::Gpu* gpu) {
  if (const Tile* tile = std::get_if<Tile>(&source)) return cpu::objectOf(*tile);
  if (const Kernel* kernel = std::get_if<Kernel>(&source)) {
    if (isDebugging(DebugLevel::Code)) debugPrint(toString(*kernel));
    return cpu::objectOf(*kernel);
  }
  const auto* program = std::get_if<cuda::Program>(&source);
  const std::string text =
      program != nullptr ? cuda::sourceOf(*program) : std::string(cuda::copySource());
  if (program != nullptr && isDebugging(DebugLevel::Code)) {
    debugPrint(toString(program->kernel) + text);
  }
  return cuda::compile(text, gpu->architecture());
}

}  // namespace

KernelCache::KernelCache(Host& host, Metrics& metrics, std::filesystem::path folder)
    : host_(host),
      metrics_(metrics),
      loaded_(kLoadedKernels),
      disk_(std::move(folder), cpu::generatorFingerprint()) {}

std::string KernelCache::onThisDevice(const std::string& key) {
  return key + static_cast<char>(currentDevice());
}

std::string KernelCache::gpuFamily() {
  static const std::string compiler = "cuda " + cuda::compilerVersion();
  return compiler + " sm_" + std::to_string(currentGpu()->architecture()) + ' ';
}

std::string KernelCache::accountOf(const Request& request, const CallSite& site) {
  const std::string purpose = " for " + request.step + placeOf(site) + ": ";
  if (const Tile* tile = std::get_if<Tile>(&request.source)) {
    return "compiling a microkernel" + purpose + "it is the first of " + toString(*tile);
  }
  if (const Kernel* kernel = std::get_if<Kernel>(&request.source)) {
    return "compiling a kernel" + purpose + history_.add(*kernel, request.step);
  }
  const auto* program = std::get_if<cuda::Program>(&request.source);
  if (program == nullptr)
    return "compiling a kernel" + purpose + "it is the first to copy a buffer";
  return std::string("compiling a kernel") + (program->is_batched ? " over several tensors" : "") +
         (program->has_wide_indices ? " with 64-bit indices" : "") + purpose +
         history_.add(program->kernel, request.step);
}

void KernelCache::fulfilRequests(const CallSite& site) {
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
  const cuda::Gpu* gpu = currentGpu();
  parallelFor(host_, std::ssize(jobs), [&](int64_t job) {
    const Request& request = jobs[job].second;
    const std::string object = disk_.findOrMake(jobs[job].first, [&] {
      metrics_.add(Counter::KernelsCompiled);
      metrics_.addCompile(std::move(accounts[job]));
      return compile(request.source, gpu);
    });
    *request.code = gpu != nullptr ? MachineCode{gpu->load(object)} : cpu::load(object);
  });
  for (const auto& [key, request] : jobs) {
    for (Code& code : loaded_.insert(onThisDevice(key), request.code, 1)) {
      if (code.use_count() > 1) evicted_.push_back(std::move(code));
    }
  }
}

void KernelCache::beginPlan() {
  requests_.clear();
  requested_.clear();
}

std::vector<const MachineCode*> KernelCache::requested() {
  std::ranges::sort(requested_);
  return {requested_.begin(), std::ranges::unique(requested_).begin()};
}

}  // namespace weft
