#include "runtime/run/run.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "runtime/run/devices.h"
#include "runtime/run/recovery.h"
#include "runtime/run/splitting.h"
#include "runtime/run/transfer.h"
#include "support/ownership.h"
#include "targets/cpu/team.h"

namespace weft {
namespace {

/// After each of them, the rest of a trace is planned again.
constexpr int kMaxSparingFailures = 8;

/// Copies `bytes`, but for the `skipped` runs.
void copyAround(std::byte* to, const std::byte* from, int64_t bytes, const Layout& skipped) {
  const size_t last = skipped.rank() - 1;
  const int64_t runs = product(IntSpan(skipped.sizes).first(last));
  int64_t done = 0;
  for (int64_t run = 0; run < runs; ++run) {
    int64_t start = skipped.offset;
    int64_t rest = run;
    for (size_t d = last; d-- > 0; rest /= skipped.sizes[d]) {
      start += rest % skipped.sizes[d] * skipped.strides[d];
    }
    std::memcpy(to + done, from + done, start - done);
    done = start + skipped.sizes[last];
  }
  std::memcpy(to + done, from + done, bytes - done);
}

struct StepError {
  NodeId node;
  std::exception_ptr error;
  /// If not, there was no plan, and any operator may be the cause.
  bool is_located = true;
};

/// The process is ending.
struct Closing {};

/// One attempt at running a trace.
class Run {
 public:
  /// A probe is not the program's work, and so is not charged to its kernels.
  Run(Trace& trace, Host& host, Metrics& metrics, bool is_probe = false)
      : host_(host),
        team_(host, trace.has_head_start),
        trace_(trace),
        metrics_(metrics),
        is_probe_(is_probe) {}

  std::optional<StepError> operator()(Planner& planner) {
    std::optional<StepError> failure;
    try {
      std::vector<NodeId> outputs;
      outputs.reserve(trace_.outputs.size());
      for (const Trace::Output& output : trace_.outputs) outputs.push_back(output.node);
      plan_ = planner.planFor(trace_, outputs);
      failure = follow(*plan_, planner);
    } catch (...) {
      failure = {plan_ ? blamed_ : trace_.graph.size() - 1, std::current_exception(),
                 plan_ != nullptr};
    }
    if (failure && plan_) failure->node = plan_->program.originOf(failure->node);
    if (failure && !committed_) return failure;
    for (size_t i = 0; i < trace_.outputs.size(); ++i) {
      trace_.outputs[i].buffer->memory = values_[plan_->program.outputs[i]];
    }
    return failure;
  }

  /// Whether inputs may have been overwritten, so that there is no going back.
  bool committed() const { return committed_; }

 private:
  /// Charges a step with the time since the last one ended, which takes one reading of the clock.
  class Meter {
   public:
    Meter(Run& run, Cost& cost) : run_(run), cost_(cost) {}
    Meter(const Meter&) = delete;
    Meter& operator=(const Meter&) = delete;
    ~Meter() {
      const Clock::time_point now = Clock::now();
      cost_.add(now - std::exchange(run_.last_finish_, now));
    }

   private:
    Run& run_;
    Cost& cost_;
  };

  const Graph& graph() const { return plan_->program.graph; }

  std::optional<StepError> follow(const Plan& plan, Planner& planner) {
    const Stopwatch stopwatch(metrics_, Counter::ExecuteNanoseconds);
    values_.resize(graph().size());
    addresses_.resize(graph().size());
    for (const NodeId input : plan.inputs) {
      set(input, trace_.inputs[graph().slot(input)]->contents());
    }
    for (const Trace::Output& output : trace_.outputs) ++replacements_[output.previous.get()];
    last_finish_ = Clock::now();
    cuda::Gpu* gpu = currentGpu();
    if (gpu == nullptr) return followOnCpu(plan);
    queue_.emplace(*gpu, plan.gpu_fixtures, planner.replays(), trace_.is_deterministic);
    try {
      return followOnGpu(plan);
    } catch (...) {
      // The steps before the one that failed count as done.
      submit();
      throw;
    }
  }

  std::optional<StepError> take(const Plan& plan, size_t number) {
    if (host_.is_closing) throw Closing();
    const Plan::Step& step = plan.steps[number];
    if (Transfer::areInUse()) awaitTransfers(step);
    if (number >= plan.first_safe_step) letGoOfInputs(number);
    const Overcommit overcommit(committed_ || Overcommit::isAllowed());
    if (std::optional<StepError> failure = perform(step)) return failure;
    for (const NodeId dead : step.memory.releases) values_[dead].reset();
    return std::nullopt;
  }

  /// Kernels report through flags, and reading those waits for the GPU. That is put off until work
  /// comes that cannot be undone, or that bad data could harm.
  std::optional<StepError> followOnGpu(const Plan& plan) {
    for (size_t number = 0;; ++number) {
      const bool is_end = number == plan.steps.size();
      const bool calls = !is_end && plan.steps[number].isLibraryCall();
      const bool needs_verdict =
          queue_->hasOpenChecks() &&
          (number == plan.first_safe_step || (calls && graph().mayFail(plan.steps[number].call)));
      if (is_end || needs_verdict || queue_->isFull()) submit();
      if (const auto failed = needs_verdict ? queue_->findFailure() : std::nullopt) {
        return failureOf(*failed);
      }
      if (is_end) return std::nullopt;
      take(plan, number);
    }
  }

  void submit() {
    try {
      queue_->submit();
    } catch (...) {
      // There is no telling which of the values have been computed.
      std::ranges::fill(values_, nullptr);
      throw;
    }
    last_finish_ = Clock::now();
  }

  StepError failureOf(const FailedCheck& failed) const {
    return {failed.check, trace_.checks[graph().slot(failed.check)](failed.culprit, Raised::Later)};
  }

  std::optional<StepError> followOnCpu(const Plan& plan) {
    std::optional<StepError> failure;
    size_t next = 0;
    const auto advance = [&] { failure = take(plan, next++); };
    const auto isGenerated = [&](size_t s) {
      return !failure && s < plan.steps.size() && !plan.steps[s].isLibraryCall();
    };
    while (!failure && next < plan.steps.size()) {
      advance();
      // A library call needs the team for itself.
      if (!team_.isWanted() || !isGenerated(next) || !isGenerated(next + 1)) continue;
      team_.gatherFor([&] {
        while (isGenerated(next)) advance();
      });
    }
    return failure;
  }

  void awaitTransfers(const Plan::Step& step) {
    for (const NodeId id : step.reads) {
      Transfer* transfer = Transfer::filling(values_[id]);
      if (transfer == nullptr) continue;
      blamed_ = step.first_node;
      const auto span = transfer->wait({}) ? nullptr : host_.span("wait for", "a collective");
      transfer->finish();
      last_finish_ = Clock::now();
    }
  }

  /// Whether only this trace holds an input, so that a step can free or overwrite it. A storage's
  /// old value is kept unless it is overwritten.
  bool isOurs(NodeId input, const StepMemory& memory) {
    const std::shared_ptr<Buffer>& buffer = trace_.inputs[graph().slot(input)];
    const bool is_donor = std::ranges::count(memory.destinations, input, &Destination::donor) > 0;
    return hasOwners(buffer, 1 + (is_donor ? replacements_[buffer.get()] : 0));
  }

  /// The most that the steps from `first` on add to the memory in use, if they let go of inputs.
  int64_t growthFrom(size_t first) {
    int64_t growth = 0;
    int64_t peak = 0;
    for (const Plan::Step& step : std::span(plan_->steps).subspan(first)) {
      int64_t freed = 0;
      int64_t reused = 0;
      for (const NodeId id : step.memory.releases) {
        // The two owners of an input's memory are its buffer and this run.
        const bool is_input = graph()[id].op == Op::Input;
        if (is_input && !(isOurs(id, step.memory) && hasOwners(values_[id], 2))) continue;
        freed += graph().byteCount(id);
        if (std::ranges::count(step.memory.destinations, id, &Destination::donor) > 0) {
          reused += graph().byteCount(id);
        }
      }
      peak = std::max(peak, growth + step.result_bytes + step.scratch_bytes - reused);
      growth += step.result_bytes - freed;
    }
    return peak;
  }

  /// After that there is no going back, so it is done only if the rest of the plan will fit.
  void letGoOfInputs(size_t number) {
    const StepMemory& memory = plan_->steps[number].memory;
    for (const NodeId id : memory.releases) {
      if (is_short_of_memory_ || graph()[id].op != Op::Input || !isOurs(id, memory)) continue;
      committed_ = committed_ || MemoryPool::current().hasRoomFor(growthFrom(number));
      is_short_of_memory_ = !committed_;
      if (committed_) trace_.inputs[graph().slot(id)]->memory.reset();
    }
  }

  void set(NodeId id, Memory memory) {
    addresses_[id] = memory.get();
    values_[id] = std::move(memory);
  }

  Memory memoryFor(const Destination& destination) {
    if (destination.donor != kNoNode && isSoleOwner(values_[destination.donor])) {
      return values_[destination.donor];
    }
    Memory memory = MemoryPool::current().allocate(destination.bytes);
    if (queue_ && destination.base != kNoNode) {
      queue_->addCopy(memory.get(), addresses_[destination.base], destination);
    } else if (destination.overwritten) {
      copyAround(memory.get(), addresses_[destination.base], destination.bytes,
                 *destination.overwritten);
    } else if (destination.base != kNoNode) {
      std::memcpy(memory.get(), addresses_[destination.base], destination.bytes);
    }
    return memory;
  }

  std::unique_ptr<Span> spanOf(const Plan::Step& step) const {
    if (!step.isLibraryCall()) return host_.span("kernel", step.name);
    const std::string_view name = trace_.calls[graph().slot(step.call)]->name();
    return name.empty() ? nullptr : host_.span("call", name);
  }

  std::optional<StepError> perform(const Plan::Step& step) {
    // It comes first, so that a profiler charges the step with the memory of its results.
    const auto span = spanOf(step);
    const std::vector<Destination>& destinations = step.memory.destinations;
    // A value counts as made only once its step is done.
    made_.clear();
    for (const Destination& destination : destinations) {
      blamed_ = step.call == kNoNode ? destination.node : step.call;
      // An epilogue may write over its own contraction's result.
      const bool is_in_place = destination.donor == destinations[0].node;
      made_.push_back(is_in_place ? made_[0] : memoryFor(destination));
      addresses_[destination.node] = made_.back().get();
    }
    if (step.isLibraryCall()) {
      call(step);
      return std::nullopt;
    }
    metrics_.add(Counter::KernelsLaunched);
    const Meter meter(*this, is_probe_ ? metrics_.kernelCost(step.name) : *step.cost);
    if (step.routine) {
      step.routine->run(team_, {addresses_, trace_.scalars,
                                packedFormsOf(graph().operands(step.call)[1]), trace_.checks});
    } else if (step.gpu_launch) {
      step.gpu_launch->enqueue(*queue_, addresses_, trace_.scalars);
    } else if (const auto failed = step.launch->run(team_, addresses_, trace_.scalars)) {
      return failureOf(*failed);
    }
    for (size_t i = 0; i < made_.size(); ++i) set(destinations[i].node, std::move(made_[i]));
    return std::nullopt;
  }

  PackedForms* packedFormsOf(NodeId id) const {
    return graph()[id].op == Op::Input ? &trace_.inputs[graph().slot(id)]->packed_forms : nullptr;
  }

  /// Only a call that is given the memory for all its results can be captured.
  bool enqueue(NodeId node, LibraryCall& call, NodeSpan results) {
    if (results.empty() || made_.size() != results.size()) return false;
    std::vector<cuda::CallGraphs::Operand> operands;
    for (const NodeId id : graph().operands(node))
      operands.push_back({addresses_[id], graph().byteCount(id), /*is_result=*/false});
    for (const NodeId id : results)
      operands.push_back({addresses_[id], graph().byteCount(id), /*is_result=*/true});
    return queue_->addCall(node, call, operands, trace_.is_awaited());
  }

  void call(const Plan::Step& step) {
    blamed_ = step.call;
    std::vector<Memory> arguments;
    for (const NodeId operand : graph().operands(step.call)) arguments.push_back(values_[operand]);
    const std::vector<NodeId> nodes = resultsOf(graph(), step.call);
    std::vector<Memory> results(nodes.size());
    for (size_t i = 0; i < made_.size(); ++i) {
      results[step.memory.destinations[i].node - nodes[0]] = std::move(made_[i]);
    }
    LibraryCall& call = *trace_.calls[graph().slot(step.call)];
    const bool is_queued = queue_ && enqueue(step.call, call, nodes);
    if (queue_ && !is_queued) submit();
    if (call.name().empty()) {
      call.run(arguments, results);
      last_finish_ = Clock::now();
    } else {
      const Meter meter(*this, metrics_.libraryCost(call.name()));
      if (!is_queued) call.run(arguments, results);
    }
    for (size_t i = 0; i < nodes.size(); ++i) set(nodes[i], std::move(results[i]));
  }

  Host& host_;
  Team team_;
  Trace& trace_;
  Metrics& metrics_;
  bool is_probe_;
  std::shared_ptr<const Plan> plan_;
  std::optional<cuda::Queue> queue_;
  std::vector<Memory> values_;
  std::vector<std::byte*> addresses_;
  std::vector<Memory> made_;
  /// How many outputs have a buffer as their previous value.
  std::unordered_map<const Buffer*, int64_t> replacements_;
  /// The node that an exception is put down to.
  NodeId blamed_ = 0;
  bool committed_ = false;
  bool is_short_of_memory_ = false;
  Clock::time_point last_finish_;
};

}  // namespace

void execute(Trace& trace, Planner& planner, Host& host, Metrics& metrics) {
  dropFailedWork(trace);
  // Steps are not in program order, so what is left may fail in its turn. The earliest error wins.
  for (int failures = 0; trace.graph.size() > 0 && !host.is_closing;) {
    bool is_committed = false;
    const std::optional<StepError> failure = [&] {
      Run run(trace, host, metrics);
      std::optional<StepError> outcome = run(planner);
      is_committed = run.committed();
      return outcome;
    }();
    if (!failure || host.is_closing) return;
    const auto& [node, error, is_located] = *failure;
    if (is_committed) {
      abandonUnfinished(trace, node, error, host);
      return;
    }
    const std::shared_ptr<Failure> earlier = trace.callerOf(node).failure();
    const bool follows_failure = earlier && earlier->moment <= trace.momentOf(node);
    if (!is_located || (host.isOutOfMemory(error) && !follows_failure)) {
      if (std::optional<Trace> head = splitOffFirstHalf(trace)) {
        execute(*head, planner, host, metrics);
        head.reset();
        dropFailedWork(trace);
        continue;
      }
    }
    const NodeId size = trace.graph.size();
    rewind(trace, node, error, host, /*drops_all=*/++failures > kMaxSparingFailures);
    if (trace.graph.size() == size) {
      abandonUnfinished(trace, node, error, host);
      return;
    }
  }
}

std::optional<std::vector<Memory>> evaluate(const Trace& trace, NodeSpan nodes, Planner& planner,
                                            Host& host) {
  // The original still holds the inputs, so none is overwritten.
  Trace probe{trace.graph, trace.scalars, trace.inputs, trace.calls, trace.checks};
  probe.operators = trace.operators;
  probe.site = trace.site;
  for (const NodeId id : nodes) {
    probe.outputs.push_back({.node = id, .buffer = std::make_shared<Buffer>()});
  }
  Metrics unread;
  if (Run(probe, host, unread, /*is_probe=*/true)(planner)) return std::nullopt;
  std::vector<Memory> values;
  values.reserve(nodes.size());
  for (const Trace::Output& output : probe.outputs) values.push_back(output.buffer->memory);
  return values;
}

}  // namespace weft
