#pragma once

#include <memory>

#include "passes/fusion.h"
#include "runtime/cache/kernel_cache.h"
#include "runtime/host.h"
#include "runtime/memory/packed_forms.h"
#include "support/interval.h"

namespace weft {

/// A step that cuts its work into cache-sized blocks, and runs generated code on each. As with a
/// Launch, the order of every sum depends on sizes alone, and not on the number of threads.
class Routine {
 public:
  struct Bindings {
    /// Indexed by node.
    std::span<std::byte* const> addresses;
    IntSpan scalars;
    /// Those of the second operand, if it was in memory before the graph began.
    PackedForms* packed_forms = nullptr;
    std::span<const CheckError> checks;
  };

  virtual ~Routine() = default;
  virtual void run(Host& host, const Bindings& bindings) const = 0;
};

/// The multiplications of one task.
inline constexpr int64_t kTaskProducts = 400'000;

/// Calls `job` for each number below `count`, on as many threads as `products` of work repay.
inline void inTasks(Host& host, int64_t count, int64_t products,
                    const std::function<void(int64_t)>& job) {
  const int64_t tasks = std::min(tasksFor(products, kTaskProducts), count);
  parallelFor(host, tasks, [&](int64_t task) {
    const Interval jobs = shareOf(count, task, tasks);
    for (int64_t number = jobs.first; number < jobs.end(); ++number) job(number);
  });
}

std::unique_ptr<Routine> planContraction(KernelCache& store, const Graph& graph, const Step& step);
std::unique_ptr<Routine> planSparseProduct(KernelCache& store, const Graph& graph,
                                           const Step& step);
std::unique_ptr<Routine> planAttention(KernelCache& store, const Graph& graph, NodeId id);

}  // namespace weft
