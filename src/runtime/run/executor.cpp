#include "runtime/run/executor.h"

#include <algorithm>

#include "runtime/inspect/audit.h"
#include "runtime/run/runner.h"
#include "support/scope_exit.h"

namespace weft {

Executor::Executor(Host& host, Target& target, Metrics& metrics, std::filesystem::path cache_folder)
    : host_(host),
      target_(target),
      metrics_(metrics),
      plans_(std::make_shared<PlanCache>(host, target, metrics, std::move(cache_folder))) {}

Executor::Executor(const Executor& outer, Metrics& metrics)
    : host_(outer.host_),
      target_(outer.target_),
      metrics_(metrics),
      plans_(outer.plans_),
      tasks_(/*is_inline=*/true) {}

uint64_t Executor::submit(const ThreadSettings& settings, std::function<void()> work) {
  return tasks_.submit(
      [this, settings, affinity = Affinity::ofThisThread(), work = std::move(work)] {
        if (!isNested() && (settings != applied_settings_ || affinity != applied_affinity_)) {
          host_.setUpExecutorThread(settings, affinity);
          applied_settings_ = settings;
          applied_affinity_ = affinity;
        }
        work();
      });
}

uint64_t Executor::submit(const ThreadSettings& settings, Trace trace, bool is_awaited) {
  const uint64_t ticket = lastSubmitted() + 1;
  if (is_awaited) awaited_ = ticket;
  // The waits of a nested executor are not the program's.
  if (!isNested()) trace.is_awaited = [this, ticket] { return awaited_ >= ticket; };
  return submit(settings, [this, trace = std::move(trace)]() mutable {
    const OnDevice on_device(trace.device);
    Runner runner(host_, target_, *plans_, metrics_);
    if (!trace.comparisons.empty()) audit(trace, runner, host_);
    runner.run(trace);
  });
}

bool Executor::isIdle() const {
  return isDone(lastSubmitted()) && std::ranges::all_of(target_.openDevices(), [&](int device) {
           return target_.isIdle(device);
         });
}

int64_t Executor::wait(uint64_t ticket, bool interruptible) {
  if (is_orphan_) return 0;
  int64_t nanoseconds = 0;
  if (!isDone(ticket)) {
    const Stopwatch stopwatch(metrics_, Counter::WaitNanoseconds);
    ++host_.waiting_threads;
    const ScopeExit resume([&] { --host_.waiting_threads; });
    awaited_ = ticket;
    host_.block([&] {
      while (!poll(ticket)) {
        if (interruptible) host_.checkInterrupt();
      }
    });
    nanoseconds = stopwatch.nanoseconds();
  }
  for (uint64_t known = finished_; known < ticket;) finished_.compare_exchange_weak(known, ticket);
  return nanoseconds;
}

int64_t Executor::waitForDevice(int device) {
  if (is_orphan_ || isNested() || target_.memoryOf(device) == nullptr || target_.isIdle(device))
    return 0;
  const Stopwatch stopwatch(metrics_, Counter::WaitNanoseconds);
  host_.block([&] { target_.wait(device, [&] { host_.checkInterrupt(); }); });
  return stopwatch.nanoseconds();
}

void Executor::useCacheFolder(const std::filesystem::path& folder, bool is_read_only) {
  plans_->kernels().disk().moveTo(folder, is_read_only);
}

bool Executor::survivesFork() const {
  return target_.capabilities.survives_fork || target_.openDevices().empty();
}

void Executor::afterForkInChild() {
  is_orphan_ = !survivesFork();
  tasks_.forgetThread();
  applied_settings_ = {};
}

void Executor::checkNotOrphan() const {
  if (is_orphan_) {
    throw std::runtime_error(
        "weft cannot use a GPU in a process that was forked after its parent had used one. "
        "Use the 'spawn' start method (for a DataLoader, multiprocessing_context='spawn'), or keep "
        "the child's tensors on the CPU.");
  }
}

}  // namespace weft
