#pragma once

#include <algorithm>

#include "runtime/run/plan.h"
#include "runtime/run/undo_log.h"

namespace weft {

/// One attempt at following a plan: the values so far, and the memory that they are in.
///
/// Inputs survive until the last step that may fail has run, and also if memory may run out. Until
/// then the run can be thrown away, and a shorter trace tried in its place: only small writes are
/// made to them, and those are undone.
class Run {
 public:
  /// What a target's steps share during one run, such as its threads or a queue of launches.
  class Context {
   public:
    virtual ~Context() = default;
  };

  /// With no `metrics`, it is not the program's work, and is charged to nothing.
  Run(const Plan& plan, Trace& trace, Host& host, MemoryPool& memory, Metrics* metrics)
      : plan_(plan), trace_(trace), host_(host), memory_(memory), metrics_(metrics) {}

  /// Fills the buffers of the trace's outputs. If it throws, it has done so only if it is
  /// committed, and only with the values that it got to.
  void operator()();
  /// Whether inputs may have been overwritten, so that there is no going back.
  bool isCommitted() const { return is_committed_; }
  /// The node of the trace that an exception is put down to.
  NodeId blamed() const { return originOf(blamed_); }

  /// Before it starts: where a step is to write a value, in place of memory from the pool.
  void place(NodeId id, Memory memory) { places_.emplace_back(id, std::move(memory)); }

  // For a plan.
  /// Gives a step its memory, runs it, and frees what dies with it.
  void perform(size_t number, Context& context);
  /// The same for some steps that cannot fail, and that neither read nor overwrite what another
  /// needs. `work` does the work of all, whose time is shared out by their estimates.
  void performTogether(std::span<const size_t> numbers, Context& context,
                       const std::function<void()>& work);
  /// If steps are taken out of order: none before this one is still to come.
  void setFirstPending(size_t number) { first_pending_ = number; }
  /// The time since the last step is not the next one's.
  void restartClock() { last_finish_ = Clock::now(); }
  /// There is no telling which of the values have been computed.
  void discardValues() { std::ranges::fill(values_, nullptr); }
  Host& host() const { return host_; }

  // For its steps.
  /// The one that the plan has passed to `perform`.
  template <std::derived_from<Context> Own>
  Own& context() const {
    return static_cast<Own&>(*context_);
  }
  /// A run of a region's plan, as part of this one.
  Run inner(const Plan& plan, Trace& trace) const {
    return {plan, trace, host_, memory_, metrics_};
  }
  MemoryPool& memory() const { return memory_; }
  const Trace& trace() const { return trace_; }
  const Graph& graph() const { return plan_.program.graph; }
  /// The node of the trace that one of the plan's comes from.
  NodeId originOf(NodeId id) const { return plan_.program.originOf(id); }
  LibraryCall& libraryCall(NodeId call) const { return *trace_.calls[graph().slot(call)]; }
  Buffer& bufferOf(NodeId input) const { return *trace_.inputs[graph().slot(input)]; }
  /// Indexed by node.
  std::span<std::byte* const> addresses() const { return addresses_; }
  const Memory& value(NodeId id) const { return values_[id]; }
  Memory take(NodeId id) { return std::move(values_[id]); }
  void set(NodeId id, Memory memory);
  /// Whether a partial write has fresh memory, which the step has to fill from its base.
  bool needsCopy(const Destination& destination) const {
    return destination.base != kNoNode &&
           addresses_[destination.node] != addresses_[destination.base];
  }

 private:
  void awaitTransfers(const Plan::Step& step);
  bool isOurs(NodeId input, const StepMemory& memory);
  int64_t growthFrom(size_t first);
  bool tryCommit(size_t number);
  void letGoOfInputs(size_t number);
  void admit(size_t number);
  bool canOverwriteDonor(const Destination& destination, const StepMemory& memory);
  void provideMemory(const Plan::Step& step);
  void runStep(const Plan::Step& step);
  void charge(const Plan::Step& step, Clock::duration time);
  void discardResults(const Plan::Step& step);
  void release(const Plan::Step& step);
  void fillOutputs();

  const Plan& plan_;
  Trace& trace_;
  Host& host_;
  MemoryPool& memory_;
  Metrics* metrics_;
  Context* context_ = nullptr;
  std::vector<Memory> values_;
  std::vector<std::byte*> addresses_;
  std::vector<std::pair<NodeId, Memory>> places_;
  /// The outputs' previous values, in order of address.
  std::vector<const Buffer*> replaced_;
  std::optional<UndoLog> undo_log_;
  size_t first_pending_ = std::numeric_limits<size_t>::max();
  NodeId blamed_ = 0;
  bool is_committed_ = false;
  bool is_short_of_memory_ = false;
  Clock::time_point last_finish_;
};

}  // namespace weft
