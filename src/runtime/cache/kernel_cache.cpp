#include "runtime/cache/kernel_cache.h"

#include <algorithm>

#include "support/digest.h"
#include "support/scope_exit.h"

namespace weft {
namespace {

constexpr size_t kLoadedKernels = 8192;
constexpr size_t kMaxSpanName = 120;

/// Equal in two processes only if they generate the same code. Empty if there is no telling.
std::string versionFor(const std::string& fingerprint) {
  const std::string build = buildId();
  return build.empty() ? build : digestOf(build + ' ' + fingerprint);
}

}  // namespace

KernelCache::KernelCache(Host& host, Metrics& metrics, std::filesystem::path folder,
                         const std::string& fingerprint)
    : host_(host),
      metrics_(metrics),
      loaded_(kLoadedKernels),
      disk_(std::move(folder), versionFor(fingerprint)) {}

void KernelCache::beginPlan(int device) {
  device_ = static_cast<char>(device);
  requests_.clear();
  requested_.clear();
}

KernelCache::Code KernelCache::request(const std::string& key,
                                       const std::function<KernelSource()>& source) {
  Code code = loaded_.find(onThisDevice(key));
  if (!code) {
    auto pending = requests_.find(key);
    if (pending == requests_.end())
      pending = requests_.emplace(key, Request{source(), step_}).first;
    code = pending->second.code;
  }
  requested_.push_back(code.get());
  return code;
}

void KernelCache::load(const std::vector<std::pair<std::string, Request>>& jobs,
                       const CallSite& site) {
  std::vector<std::string> accounts;
  std::string names;
  for (const auto& [key, request] : jobs) {
    const auto* kernel = std::get_if<Kernel>(&request.source.subject);
    accounts.push_back("compiling " + request.source.kind + " for " + request.step + placeOf(site) +
                       ": " +
                       (kernel != nullptr ? history_.add(*kernel, request.step)
                                          : std::get<std::string>(request.source.subject)));
    if (names.size() < kMaxSpanName) names += (names.empty() ? "" : ", ") + request.step;
  }
  const auto span = host_.span("compile", names);
  // Only a target that runs its kernels on the team knows to part with it before a library call.
  const ScopeExit part([&] { host_.team.part(); });
  parallelFor(host_.team, std::ssize(jobs), [&](int64_t job) {
    const Request& request = jobs[job].second;
    *request.code = request.source.load(disk_.findOrMake(jobs[job].first, [&] {
      metrics_.add(Counter::KernelsCompiled);
      metrics_.addCompile(std::move(accounts[job]));
      return request.source.compile();
    }));
  });
  for (const auto& [key, request] : jobs) {
    for (Code& code : loaded_.insert(onThisDevice(key), request.code, request.source.weight)) {
      if (code.use_count() > 1) evicted_.push_back(std::move(code));
    }
  }
}

std::vector<const MachineCode*> KernelCache::fulfilRequests(const CallSite& site) {
  if (auto jobs = std::exchange(requests_, {}); !jobs.empty()) {
    load({std::make_move_iterator(jobs.begin()), std::make_move_iterator(jobs.end())}, site);
  }
  std::ranges::sort(requested_);
  return {requested_.begin(), std::ranges::unique(requested_).begin()};
}

}  // namespace weft
