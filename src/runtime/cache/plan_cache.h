#pragma once

#include "runtime/run/target.h"

namespace weft {

/// Finds a graph's plan among a bounded number, or has the target make one.
class PlanCache {
 public:
  /// Kernels are also kept in `folder`, unless that is empty.
  PlanCache(Host& host, Target& target, Metrics& metrics, std::filesystem::path folder);

  std::shared_ptr<const Plan> planFor(const Trace& trace, NodeSpan outputs, const Orders& orders);
  /// Null unless it has been made already.
  std::shared_ptr<const Plan> find(const Trace& trace, NodeSpan outputs, const Orders& orders);
  KernelCache& kernels() { return kernels_; }

 private:
  Host& host_;
  Target& target_;
  Metrics& metrics_;
  /// By device.
  std::map<int, PlanHistory> histories_;
  LruCache<const Plan> plans_;
  KernelCache kernels_;
};

}  // namespace weft
