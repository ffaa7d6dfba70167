#include "runtime/run/executor.h"

#include <algorithm>

#include "runtime/cache/plan_cache.h"
#include "runtime/inspect/audit.h"
#include "runtime/run/growing.h"
#include "runtime/run/recovery.h"
#include "runtime/run/reordering.h"
#include "runtime/run/run.h"
#include "runtime/run/transfer.h"
#include "support/scope_exit.h"

namespace weft {
namespace {

/// After each of them, the rest of a trace is planned again.
constexpr int kMaxSparingFailures = 8;
/// A longer trace is seldom quick, and looking for its plan twice would take a while.
constexpr NodeId kMaxNodesOnCaller = 2048;

bool readsTransfer(const Trace& trace) {
  return Transfer::areInUse() && std::ranges::any_of(trace.inputs, [](const auto& input) {
           return input && Transfer::filling(input->forms.plainAtHand()) != nullptr;
         });
}

void returnGraph(Trace& trace) {
  if (trace.repeated) trace.repeated->takeBack(std::move(trace.graph));
}

}  // namespace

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
  return enqueue(settings, [this, work = std::move(work)] {
    host_.team.part();
    work();
  });
}

uint64_t Executor::enqueue(const ThreadSettings& settings, std::function<void()> work) {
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
  if (is_awaited && runOnCaller(settings, trace)) return tasks_.countAsDone();
  const uint64_t ticket = lastSubmitted() + 1;
  if (is_awaited) awaited_ = ticket;
  // The waits of a nested executor are not the program's.
  if (!isNested()) trace.is_awaited = [this, ticket] { return awaited_ >= ticket; };
  return enqueue(settings, [this, trace = std::move(trace)]() mutable {
    const OnDevice on_device(trace.device);
    if (!trace.comparisons.empty()) audit(trace, *this);
    run(trace);
    returnGraph(trace);
    // The library call that it is part of goes on.
    if (isNested()) host_.team.part();
  });
}

bool Executor::runOnCaller(const ThreadSettings& settings, Trace& trace) {
  const auto is_brief = [](const auto& call) { return call->isBrief(); };
  if (isNested() || !isDone(lastSubmitted()) || settings != applied_settings_ ||
      settings.float_mode != ThreadSettings::currentFloatMode() ||
      trace.graph.size() > kMaxNodesOnCaller || !trace.comparisons.empty() ||
      !std::ranges::all_of(trace.calls, is_brief) || readsTransfer(trace) || hasFailedWork(trace)) {
    return false;
  }
  const OnDevice on_device(trace.device);
  const Team::Guest guest(host_.team);
  const std::optional<Error> error = attempt(trace, &metrics_, /*is_on_caller=*/true);
  // Recovery plans and compiles, so it is left to the executor's thread.
  if (error && !error->is_committed) return false;
  if (error) abandonUnfinished(trace, error->node, error->exception, host_);
  returnGraph(trace);
  metrics_.add(Counter::RunsOnCaller);
  return true;
}

std::optional<Executor::Error> Executor::attempt(Trace& trace, Metrics* metrics,
                                                 bool is_on_caller) {
  std::shared_ptr<const Plan> plan;
  std::optional<Run> run;
  try {
    std::vector<NodeId> outputs;
    outputs.reserve(trace.outputs.size());
    for (const Trace::Output& output : trace.outputs) outputs.push_back(output.node);
    std::optional<GrowingInputs> growing;
    if (target_.capabilities.shares_host_memory) growing.emplace(trace, outputs);
    const ReorderedInputs reordered(trace, target_.capabilities);
    plan = is_on_caller ? plans_->find(trace, outputs, reordered.orders())
                        : plans_->planFor(trace, outputs, reordered.orders());
    if (is_on_caller && !(plan && plan->work && host_.team.suitsGuest(*plan->work))) return Error{};
    std::optional<Stopwatch> stopwatch;
    if (metrics != nullptr) stopwatch.emplace(*metrics, Counter::ExecuteNanoseconds);
    run.emplace(*plan, trace, host_, target_.memory(trace.device), metrics)();
    return std::nullopt;
  } catch (...) {
    if (!run) return Error{std::current_exception(), trace.graph.size() - 1};
    return Error{std::current_exception(), run->blamed(), /*has_plan=*/true, run->isCommitted()};
  }
}

void Executor::run(Trace& trace) {
  dropFailedWork(trace);
  // Steps are not in program order, so what is left may fail in its turn. The earliest error wins.
  for (int failures = 0; trace.graph.size() > 0 && !host_.is_closing;) {
    const std::optional<Error> outcome = attempt(trace, &metrics_);
    if (!outcome || host_.is_closing) return;
    const auto& [error, node, has_plan, is_committed] = *outcome;
    if (is_committed) {
      abandonUnfinished(trace, node, error, host_);
      return;
    }
    const std::shared_ptr<Failure> earlier = trace.callerOf(node).failure();
    const bool follows_failure = earlier && earlier->moment <= trace.momentOf(node);
    if (!has_plan || (host_.isOutOfMemory(error) && !follows_failure)) {
      if (std::optional<Trace> head = splitOffFirstHalf(trace)) {
        run(*head);
        head.reset();
        dropFailedWork(trace);
        continue;
      }
    }
    const NodeId size = trace.graph.size();
    rewind(trace, node, error, host_, /*drops_all=*/++failures > kMaxSparingFailures);
    if (trace.graph.size() == size) {
      abandonUnfinished(trace, node, error, host_);
      return;
    }
  }
}

std::optional<std::vector<Memory>> Executor::evaluate(const Trace& trace, NodeSpan nodes) {
  // The original still holds the inputs, so none is overwritten.
  Trace probe{trace.graph, nullptr, trace.scalars, trace.inputs, trace.calls, trace.checks};
  probe.operators = trace.operators;
  probe.turns = trace.turns;
  probe.device = trace.device;
  probe.site = trace.site;
  for (const NodeId id : nodes) {
    probe.outputs.push_back({.node = id, .buffer = std::make_shared<Buffer>()});
  }
  const bool has_failed = attempt(probe, nullptr).has_value();
  host_.team.part();
  if (has_failed) return std::nullopt;
  std::vector<Memory> values;
  values.reserve(nodes.size());
  for (const Trace::Output& output : probe.outputs) values.push_back(output.buffer->forms.plain());
  return values;
}

bool Executor::isIdle() const {
  return isDone(lastSubmitted()) && std::ranges::all_of(target_.openDevices(), [&](int device) {
           return target_.isIdle(device);
         });
}

int64_t Executor::wait(uint64_t ticket, bool interruptible) {
  if (is_in_bad_fork_) return 0;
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
  if (is_in_bad_fork_ || isNested() || !target_.isOpen(device) || target_.isIdle(device)) return 0;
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
  is_in_bad_fork_ = !survivesFork();
  tasks_.forgetThread();
  host_.team.forgetMembers();
  applied_settings_ = {};
}

void Executor::checkNotInBadFork() const {
  if (is_in_bad_fork_) {
    throw std::runtime_error(
        "weft cannot use a GPU or a PJRT plugin in a process that was forked after its parent had "
        "used one. Use the 'spawn' start method (for a DataLoader, "
        "multiprocessing_context='spawn'), or keep the child's tensors on the CPU.");
  }
}

}  // namespace weft
