#include "runtime/metrics.h"

namespace weft {

void Metrics::addLibraryCall(std::string_view name) {
  const std::scoped_lock lock(mutex_);
  auto entry = library_calls_.find(name);
  if (entry == library_calls_.end()) entry = library_calls_.emplace(name, 0).first;
  ++entry->second;
}

Metrics::CallCounts Metrics::libraryCalls() const {
  const std::scoped_lock lock(mutex_);
  return library_calls_;
}

void Metrics::reset() {
  for (std::atomic<int64_t>& counter : counters_) counter.store(0, std::memory_order_relaxed);
  const std::scoped_lock lock(mutex_);
  library_calls_.clear();
}

}  // namespace weft
