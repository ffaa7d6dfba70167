#include "runtime/run/run.h"

#include "runtime/run/reordering.h"
#include "runtime/run/transfer.h"
#include "support/ownership.h"
#include "support/scope_exit.h"

namespace weft {

void Run::operator()() {
  values_.resize(graph().size());
  addresses_.resize(graph().size());
  for (const NodeId input : plan_.inputs) set(input, bufferOf(input).contents());
  for (const NodeId input : plan_.packed_inputs) {
    Buffer& buffer = bufferOf(input);
    set(input, buffer.forms.exist() ? buffer.forms.plainForPacking() : buffer.contents());
  }
  for (const Trace::Output& output : trace_.outputs) {
    if (output.previous) replaced_.push_back(output.previous.get());
  }
  std::ranges::sort(replaced_);
  restartClock();
  const ScopeExit undo([&] { undo_log_.reset(); });
  try {
    plan_.run(*this);
  } catch (const FailedCheck& failed) {
    blamed_ = failed.check;
    const CheckError& error = trace_.checks[failed.slot.value_or(graph().slot(failed.check))];
    std::rethrow_exception(host_.errorOf(error.kind, error.lateMessage(failed.culprit)));
  } catch (...) {
    if (is_committed_) fillOutputs();
    throw;
  }
  if (undo_log_) undo_log_->forget();
  fillOutputs();
}

void Run::fillOutputs() {
  for (size_t i = 0; i < trace_.outputs.size(); ++i) {
    const Trace::Output& output = trace_.outputs[i];
    const Memory& value = values_[plan_.program.outputs[i]];
    const auto order = plan_.program.output_orders.find(i);
    if (value && order != plan_.program.output_orders.end()) {
      storeReordered(*output.buffer, value, trace_.graph, output.node, order->second);
    } else {
      output.buffer->forms.setPlain(value);
    }
  }
}

void Run::set(NodeId id, Memory memory) {
  addresses_[id] = memory.get();
  values_[id] = std::move(memory);
}

void Run::perform(size_t number, Context& context) {
  const Plan::Step& step = *plan_.steps[number];
  context_ = &context;
  admit(number);
  const Overcommit overcommit(is_committed_ || Overcommit::isAllowed());
  try {
    runStep(step);
  } catch (...) {
    discardResults(step);
    throw;
  }
  release(step);
}

void Run::performTogether(std::span<const size_t> numbers, Context& context,
                          const std::function<void()>& work) {
  context_ = &context;
  for (const size_t number : numbers) admit(number);
  const Overcommit overcommit(is_committed_ || Overcommit::isAllowed());
  int64_t estimate = 0;
  try {
    const auto span = host_.span("kernels beside", plan_.steps[numbers[0]]->name);
    for (const size_t number : numbers) {
      provideMemory(*plan_.steps[number]);
      estimate += plan_.steps[number]->work.value_or(0);
    }
    work();
  } catch (...) {
    for (const size_t number : numbers) discardResults(*plan_.steps[number]);
    throw;
  }
  const Clock::time_point start = std::exchange(last_finish_, Clock::now());
  for (const size_t number : numbers) {
    const Plan::Step& step = *plan_.steps[number];
    charge(step, (last_finish_ - start) * step.work.value_or(0) / std::max<int64_t>(estimate, 1));
    release(step);
  }
}

void Run::admit(size_t number) {
  if (host_.is_closing) throw std::runtime_error("the process is ending");
  if (Transfer::areInUse()) awaitTransfers(*plan_.steps[number]);
  if (number >= plan_.first_safe_step) letGoOfInputs(number);
}

void Run::runStep(const Plan::Step& step) {
  // It comes first, so that a profiler charges the step with the memory of its results.
  const auto span = step.cost == nullptr
                        ? nullptr
                        : host_.span(step.is_library_call ? "call" : "kernel", step.name);
  provideMemory(step);
  // A step is charged with the time since the last one ended, which takes one reading of the clock.
  const ScopeExit finish([&] {
    const Clock::time_point start = std::exchange(last_finish_, Clock::now());
    charge(step, last_finish_ - start);
  });
  step.run(*this);
}

void Run::provideMemory(const Plan::Step& step) {
  blamed_ = step.first_node;
  for (const Destination& destination : step.memory.destinations) {
    if (step.call == kNoNode) blamed_ = destination.node;
    const auto place =
        std::ranges::find(places_, destination.node, &std::pair<NodeId, Memory>::first);
    if (place != places_.end()) {
      set(destination.node, place->second);
      continue;
    }
    set(destination.node, canOverwriteDonor(destination, step.memory)
                              ? values_[destination.donor]
                              : memory_.allocate(destination.bytes));
  }
}

bool Run::canOverwriteDonor(const Destination& destination, const StepMemory& memory) {
  const NodeId donor = destination.donor;
  if (donor == kNoNode) return false;
  if (hasOwners(values_[donor], 1)) return true;
  // The other owner may be an input's buffer, which an earlier write may have left with the memory.
  if (!destination.undone || !plan_.can_undo_writes || is_committed_ ||
      !hasOwners(values_[donor], 2)) {
    return false;
  }
  if (graph()[donor].op == Op::Input && isOurs(donor, memory)) {
    if (!undo_log_) undo_log_.emplace();
    undo_log_->cover(bufferOf(donor), addresses_[donor], destination.bytes);
  }
  return undo_log_ && undo_log_->tryKeep(addresses_[donor], *destination.undone, addresses_);
}

void Run::charge(const Plan::Step& step, Clock::duration time) {
  if (metrics_ == nullptr || step.cost == nullptr) return;
  step.cost->add(time);
  if (!step.is_library_call) metrics_->add(Counter::KernelsLaunched);
}

/// A value counts as made only once its step is done.
void Run::discardResults(const Plan::Step& step) {
  for (const Destination& destination : step.memory.destinations) values_[destination.node].reset();
}

void Run::release(const Plan::Step& step) {
  for (const NodeId dead : step.memory.releases) values_[dead].reset();
}

void Run::awaitTransfers(const Plan::Step& step) {
  for (const NodeId id : step.reads) {
    Transfer* transfer = Transfer::filling(values_[id]);
    if (transfer == nullptr) continue;
    blamed_ = step.first_node;
    const auto span = transfer->wait({}) ? nullptr : host_.span("wait for", "a collective");
    transfer->finish();
    restartClock();
  }
}

/// Whether only this trace holds an input, so that a step can free or overwrite it. A storage's
/// old value is kept unless it is overwritten.
bool Run::isOurs(NodeId input, const StepMemory& memory) {
  const std::shared_ptr<Buffer>& buffer = trace_.inputs[graph().slot(input)];
  const bool is_donor = std::ranges::count(memory.destinations, input, &Destination::donor) > 0;
  return hasOwners(
      buffer, 1 + (is_donor ? std::ssize(std::ranges::equal_range(replaced_, buffer.get())) : 0));
}

/// The most that the steps from `first` on add to the memory in use, if they let go of inputs.
int64_t Run::growthFrom(size_t first) {
  int64_t growth = 0;
  int64_t peak = 0;
  for (const std::unique_ptr<Plan::Step>& each : std::span(plan_.steps).subspan(first)) {
    const Plan::Step& step = *each;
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
bool Run::tryCommit(size_t number) {
  if (is_committed_ || is_short_of_memory_) return is_committed_;
  is_committed_ = memory_.hasRoomFor(growthFrom(std::min(number, first_pending_)));
  is_short_of_memory_ = !is_committed_;
  if (is_committed_ && undo_log_) undo_log_->forget();
  return is_committed_;
}

void Run::letGoOfInputs(size_t number) {
  if (undo_log_) tryCommit(number);
  const StepMemory& memory = plan_.steps[number]->memory;
  for (const NodeId id : memory.releases) {
    // An input that the run does not hold may yet have to be unpacked.
    if (graph()[id].op == Op::Input && values_[id] && isOurs(id, memory) && tryCommit(number))
      bufferOf(id).forms.setPlain(nullptr);
  }
}

}  // namespace weft
