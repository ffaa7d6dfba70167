#include "runtime/cache/plan_cache.h"

#include "ir/printer.h"
#include "support/bytes.h"
#include "support/debug.h"

namespace weft {
namespace {

constexpr size_t kPlanCacheBytes = size_t{32} << 20;
/// What the cache's own entry takes, roughly.
constexpr size_t kEntryBytes = 256;

size_t footprintOfPlan(const Plan& plan) {
  size_t bytes = sizeof(Plan) + plan.program.graph.footprint() +
                 footprintOf(plan.program.outputs, plan.program.origins, plan.inputs, plan.steps,
                             plan.kernels);
  for (const std::unique_ptr<Plan::Step>& step : plan.steps) {
    bytes += sizeof(Plan::Step) + step->footprint() +
             footprintOf(step->memory.destinations, step->memory.releases, step->reads, step->name);
  }
  return bytes;
}

std::string keyOf(const Target& target, const Trace& trace, NodeSpan outputs,
                  const Orders& orders) {
  std::string key = trace.repeated ? trace.repeated->digest() : trace.graph.key();
  appendToKey(key, outputs);
  key += static_cast<char>(trace.device);
  key += static_cast<char>(orders.frees_outputs);
  for (const auto& [slot, order] : orders.inputs) {
    appendToKey(key, std::array{slot});
    appendToKey(key, order);
  }
  key += target.planKey(trace);
  return key;
}

}  // namespace

PlanCache::PlanCache(Host& host, Target& target, Metrics& metrics, std::filesystem::path folder)
    : host_(host),
      target_(target),
      metrics_(metrics),
      plans_(kPlanCacheBytes),
      kernels_(host, metrics, std::move(folder), target.fingerprint()) {}

std::shared_ptr<const Plan> PlanCache::find(const Trace& trace, NodeSpan outputs,
                                            const Orders& orders) {
  return plans_.find(keyOf(target_, trace, outputs, orders));
}

std::shared_ptr<const Plan> PlanCache::planFor(const Trace& trace, NodeSpan outputs,
                                               const Orders& orders) {
  std::string key = keyOf(target_, trace, outputs, orders);
  if (std::shared_ptr<const Plan> known = plans_.find(key)) return known;

  const Stopwatch stopwatch(metrics_, Counter::CompileNanoseconds);
  const std::string size = std::to_string(trace.operators.size()) + " operators";
  const auto span = host_.span("plan", size);
  metrics_.addCompile("planning " + size + placeOf(trace.site) + ": " +
                      histories_[trace.device].add(trace, outputs));
  if (isDebugging(DebugLevel::Code)) debugPrint(toString(trace.graph));
  kernels_.beginPlan(trace.device);
  std::shared_ptr<Plan> plan = target_.plan({trace, outputs, kernels_, metrics_, orders});
  plan->kernels = kernels_.fulfilRequests(trace.site);
  metrics_.add(Counter::PlansBuilt);
  key.shrink_to_fit();
  const size_t weight = kEntryBytes + footprintOf(key) + footprintOfPlan(*plan);
  plans_.insert(std::move(key), plan, weight);
  // A plan would keep its kernels in memory, past the limit of their own cache.
  if (const std::vector<KernelCache::Code> evicted = kernels_.takeEvicted(); !evicted.empty()) {
    plans_.eraseIf([&](const Plan& cached) {
      return std::ranges::any_of(evicted, [&](const KernelCache::Code& code) {
        return std::ranges::binary_search(cached.kernels, code.get());
      });
    });
  }
  return plan;
}

}  // namespace weft
