#pragma once

#include <map>
#include <utility>
#include <variant>

#include "runtime/cache/disk_cache.h"
#include "runtime/cache/machine_code.h"
#include "runtime/host.h"
#include "runtime/inspect/cache_misses.h"
#include "runtime/inspect/metrics.h"
#include "support/lru_cache.h"

namespace weft {

/// How a target makes one piece of machine code. Its functions may be called on any thread.
struct KernelSource {
  /// For the user: such as "a microkernel".
  std::string kind;
  /// Its loop nest, to compare with earlier ones; or else what is new about it.
  std::variant<Kernel, std::string> subject;
  /// Gives object code, which any process may load.
  std::function<std::string()> compile;
  std::function<MachineCode(const std::string& object)> load;
  /// How many kernels it counts for, of those that may be loaded at once.
  size_t weight = 1;
};

/// Finds machine code in memory or on disk, or compiles it. Requests are gathered, so that all the
/// kernels of a plan compile in parallel.
class KernelCache {
 public:
  using Code = std::shared_ptr<const MachineCode>;

  /// Kernels are also kept in `folder`, unless that is empty. `fingerprint` is the target's.
  KernelCache(Host& host, Metrics& metrics, std::filesystem::path folder,
              const std::string& fingerprint);

  /// Forgets the requests so far, which a plan that failed may have left.
  void beginPlan(int device);
  /// Names the step that the next requests are for.
  void beginStep(std::string name) { step_ = std::move(name); }
  /// `source` is called if no code is loaded for `key`. The code can be run once `fulfilRequests`
  /// has returned.
  Code request(const std::string& key, const std::function<KernelSource()>& source);
  /// `site` is the flush that needs them. Returns each that the plan uses, in order of address.
  std::vector<const MachineCode*> fulfilRequests(const CallSite& site);
  /// The code that has made way for other code since the last call, and that someone still holds.
  std::vector<Code> takeEvicted() { return std::exchange(evicted_, {}); }
  DiskCache& disk() { return disk_; }

 private:
  struct Request {
    KernelSource source;
    std::string step;
    std::shared_ptr<MachineCode> code = std::make_shared<MachineCode>();
  };

  /// Devices share what is on disk, but each loads it for itself.
  std::string onThisDevice(const std::string& key) const { return key + device_; }
  void load(const std::vector<std::pair<std::string, Request>>& jobs, const CallSite& site);

  Host& host_;
  Metrics& metrics_;
  LruCache<const MachineCode> loaded_;
  DiskCache disk_;
  KernelHistory history_;
  char device_ = 0;
  std::string step_;
  std::map<std::string, Request> requests_;
  std::vector<const MachineCode*> requested_;
  std::vector<Code> evicted_;
};

}  // namespace weft
