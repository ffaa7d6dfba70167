#pragma once

#include <map>
#include <utility>
#include <variant>

#include "runtime/cache/disk_cache.h"
#include "runtime/host.h"
#include "runtime/inspect/cache_misses.h"
#include "runtime/inspect/metrics.h"
#include "support/lru_cache.h"
#include "targets/cpu/llvm/compiler.h"
#include "targets/cuda/source/program.h"

namespace weft {

/// Finds machine code in memory or on disk, or compiles it, for the current device. Requests are
/// gathered, so that all the kernels of a plan compile in parallel.
class KernelCache {
 public:
  /// The kernel with which a GPU copies a buffer.
  struct Copier {};
  using Source = std::variant<Kernel, Tile, cuda::Program, Copier>;
  using Code = std::shared_ptr<const MachineCode>;

  /// Kernels are also kept in `folder`, unless that is empty.
  KernelCache(Host& host, Metrics& metrics, std::filesystem::path folder);

  /// Forgets the requests so far, which a plan that failed may have left.
  void beginPlan();
  /// Names the step that the next requests are for.
  void beginStep(std::string name) { step_ = std::move(name); }
  /// The code can be run once `fulfilRequests` has returned.
  Code request(const Kernel& kernel) { return request("loop nest " + kernel.key(), kernel); }
  Code request(const Tile& tile) { return request("tile " + toString(tile), tile); }
  Code request(const cuda::Program& program) {
    return request(gpuFamily() + program.key(), program);
  }
  Code request(Copier copier) { return request(gpuFamily() + "copier", copier); }
  /// `site` is the flush that needs them.
  void fulfilRequests(const CallSite& site);
  /// Since the plan began: each once, in order of address.
  std::vector<const MachineCode*> requested();
  /// The code that has made way for other code since the last call, and that someone still holds.
  std::vector<Code> takeEvicted() { return std::exchange(evicted_, {}); }

  DiskCache& disk() { return disk_; }

 private:
  struct Request {
    Source source;
    std::string step;
    std::shared_ptr<MachineCode> code = std::make_shared<MachineCode>();
  };

  template <typename Kind>
  Code request(const std::string& key, const Kind& source) {
    Code code = loaded_.find(onThisDevice(key));
    if (!code) code = requests_.try_emplace(key, Request{source, step_}).first->second.code;
    requested_.push_back(code.get());
    return code;
  }

  /// Devices share what is on disk, but each loads it for itself.
  static std::string onThisDevice(const std::string& key);
  static std::string gpuFamily();
  /// Why it has to be compiled.
  std::string accountOf(const Request& request, const CallSite& site);

  Host& host_;
  Metrics& metrics_;
  LruCache<const MachineCode> loaded_;
  DiskCache disk_;
  KernelHistory history_;
  std::string step_;
  std::map<std::string, Request> requests_;
  std::vector<const MachineCode*> requested_;
  std::vector<Code> evicted_;
};

}  // namespace weft
