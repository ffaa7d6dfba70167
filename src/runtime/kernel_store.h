#pragma once

#include <map>
#include <variant>

#include "codegen/llvm/compiler.h"
#include "runtime/disk_cache.h"
#include "runtime/host.h"
#include "runtime/lru_cache.h"
#include "runtime/metrics.h"

namespace weft {

/// Finds machine code in memory or on disk, or compiles it. Requests are gathered, so that all the
/// kernels of a plan compile in parallel.
class KernelStore {
 public:
  using Source = std::variant<Kernel, Tile>;
  using Code = std::shared_ptr<const cpu::MachineCode>;

  /// Kernels are also kept in `folder`, unless that is empty.
  KernelStore(Host& host, Metrics& metrics, std::filesystem::path folder);

  /// The code can be run once `fulfilRequests` has returned.
  Code request(const Kernel& kernel) { return request("loop nest " + kernel.key(), kernel); }
  Code request(const Tile& tile) { return request("tile " + toString(tile), tile); }
  void fulfilRequests();

 private:
  struct Request {
    Source source;
    std::shared_ptr<cpu::MachineCode> code = std::make_shared<cpu::MachineCode>();
  };

  template <typename Kind>
  Code request(const std::string& key, const Kind& source) {
    if (Code known = loaded_.find(key)) return known;
    return requests_.try_emplace(key, Request{source}).first->second.code;
  }

  std::string compile(const Source& source);

  Host& host_;
  Metrics& metrics_;
  LruCache<const cpu::MachineCode> loaded_;
  DiskCache disk_;
  std::map<std::string, Request> requests_;
};

}  // namespace weft
