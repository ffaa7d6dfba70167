#include "runtime/run/control_steps.h"

#include <cstring>

#include "ir/control_flow.h"
#include "runtime/run/run.h"

namespace weft {
namespace {

std::shared_ptr<Buffer> bufferWith(Memory memory) {
  auto buffer = std::make_shared<Buffer>();
  buffer->forms.setPlain(std::move(memory));
  return buffer;
}

template <typename Entry>
std::vector<Entry> stretchOf(const std::vector<Entry>& table, const Interval& stretch) {
  return {table.begin() + stretch.first, table.begin() + stretch.end()};
}

bool isInSameBlock(const Memory& a, const Memory& b) {
  return !a.owner_before(b) && !b.owner_before(a);
}

class ControlStep : public Plan::Step {
 public:
  ControlStep(Target& target, const PlanRequest& request, ControlFlow flow, const char* name)
      : flow_(std::move(flow)) {
    for (Region& region : std::exchange(flow_.regions, {})) {
      Trace trace{std::move(region.graph)};
      trace.device = request.trace.device;
      if (name != nullptr) trace.operators.push_back({0, name});
      plans_.push_back(target.plan({trace, region.outputs, request.kernels, request.metrics}));
    }
  }

  size_t footprint() const final {
    size_t bytes = 0;
    for (const std::unique_ptr<Plan>& plan : plans_) {
      bytes += sizeof(Plan) + plan->program.graph.footprint();
      for (const std::unique_ptr<Step>& step : plan->steps)
        bytes += sizeof(Step) + step->footprint();
    }
    return bytes;
  }

 protected:
  /// The runs of one region, and the values that they pass on to each other. The outer run holds
  /// the operands, so only what a trip has made is ever overwritten.
  class Trips : Immovable {
   public:
    Trips(Run& outer, const ControlStep& step, size_t region)
        : outer_(outer), step_(step), plan_(*step.plans_[region]) {
      const Trace& around = outer.trace();
      trace_.scalars = stretchOf(around.scalars, step.flow_.scalars);
      trace_.checks = stretchOf(around.checks, step.flow_.checks);
      trace_.calls = stretchOf(around.calls, step.flow_.calls);
      trace_.turns = {{step.callerIn(outer).shared_from_this(), 0}};
      trace_.device = around.device;
      trace_.has_head_start = around.has_head_start;
      for (const NodeId operand : outer.graph().operands(step.call))
        operands_.push_back(bufferFor(operand));
      trace_.inputs = operands_;
      trace_.outputs.resize(plan_.program.outputs.size());
      setReuseCertain(step.flow_.op != Op::Branch);
    }
    ~Trips() { setReuseCertain(false); }

    void give(size_t operand, Memory memory) {
      trace_.inputs[operand] = bufferWith(std::move(memory));
    }
    Memory input(size_t operand) const { return trace_.inputs[operand]->contents(); }
    Memory output(size_t number) const { return trace_.outputs[number].buffer->contents(); }

    /// `places` are where the outputs after the carried ones have to go, if anywhere.
    void runOnce(std::span<const Memory> places = {}) {
      for (Trace::Output& output : trace_.outputs) output.buffer = std::make_shared<Buffer>();
      const size_t carried = step_.flow_.carried;
      const NodeSpan stacked = NodeSpan(plan_.program.outputs).subspan(carried);
      Run run = outer_.inner(plan_, trace_);
      for (size_t i = 0; i < places.size(); ++i) run.place(stacked[i], places[i]);
      run();
      setReuseCertain(false);
      for (size_t i = 0; i < places.size(); ++i) {
        const Memory made = output(carried + i);
        if (made != places[i])
          std::memcpy(places[i].get(), made.get(), plan_.program.graph.byteCount(stacked[i]));
      }
      for (size_t i = 0; i < carried; ++i) trace_.inputs[i] = std::move(trace_.outputs[i].buffer);
    }

   private:
    /// So the first trip packs the weights for all.
    void setReuseCertain(bool is_certain) {
      const size_t first = step_.flow_.carried + step_.flow_.sliced;
      for (const auto& invariant : std::span(operands_).subspan(first))
        invariant->forms.setReuseCertain(is_certain);
    }

    /// A weight keeps its own buffer, and so its packed form, from one loop to the next.
    std::shared_ptr<Buffer> bufferFor(NodeId operand) const {
      const Graph& graph = outer_.graph();
      if (graph[operand].op == Op::Input && outer_.bufferOf(operand).forms.exist())
        return outer_.trace().inputs[graph.slot(operand)];
      return bufferWith(outer_.value(operand));
    }

    Run& outer_;
    const ControlStep& step_;
    const Plan& plan_;
    /// Held here too, or the first trip would let go of them.
    std::vector<std::shared_ptr<Buffer>> operands_;
    Trace trace_;
  };

  Caller& callerIn(const Run& run) const { return run.trace().callerOf(run.originOf(call)); }
  NodeId result(size_t number) const { return call + 1 + static_cast<NodeId>(number); }

  /// Without its regions.
  ControlFlow flow_;
  /// One for each region.
  std::vector<std::unique_ptr<Plan>> plans_;
};

/// A trip reads its slices and writes its part of each stack where they lie.
class LoopStep final : public ControlStep {
 public:
  using ControlStep::ControlStep;

  void run(Run& run) const override {
    const NodeSpan sliced = run.graph().operands(call).subspan(flow_.carried, flow_.sliced);
    const std::vector<NodeId> results = resultsOf(run.graph(), call);
    const NodeSpan stacks = NodeSpan(results).subspan(flow_.carried);
    Trips trips(run, *this, 0);
    std::vector<Memory> places(stacks.size());
    for (int64_t done = 0; done < flow_.trips; ++done) {
      const int64_t trip = flow_.is_reversed ? flow_.trips - 1 - done : done;
      const auto partOf = [&](NodeId whole) {
        const int64_t bytes = run.graph().byteCount(whole) / flow_.trips;
        return Memory(run.value(whole), run.value(whole).get() + (trip * bytes));
      };
      for (size_t i = 0; i < sliced.size(); ++i) trips.give(flow_.carried + i, partOf(sliced[i]));
      std::ranges::transform(stacks, places.begin(), partOf);
      trips.runOnce(places);
    }
    for (size_t i = 0; i < flow_.carried; ++i) {
      const Memory last = trips.input(i);
      const auto holds_it = [&](NodeId whole) { return isInSameBlock(run.value(whole), last); };
      // A part would keep its whole in memory.
      const bool is_part =
          std::ranges::any_of(sliced, holds_it) || std::ranges::any_of(stacks, holds_it);
      run.set(results[i],
              is_part ? run.memory().allocateCopy(last.get(), run.graph().byteCount(results[i]))
                      : last);
    }
  }
};

class WhileStep final : public ControlStep {
 public:
  using ControlStep::ControlStep;

  void run(Run& run) const override {
    const Caller& caller = callerIn(run);
    const uint64_t interrupts = caller.interrupts;
    Trips trips(run, *this, 0);
    while (*trips.input(0) != std::byte{0}) {
      // All later work waits for this, and it may never end.
      if (caller.interrupts != interrupts || run.host().is_closing)
        throw std::runtime_error("weft: a while loop was interrupted before it ended");
      trips.runOnce();
    }
    for (size_t i = 0; i < flow_.carried; ++i) run.set(result(i), trips.input(i));
  }
};

class BranchStep final : public ControlStep {
 public:
  using ControlStep::ControlStep;

  void run(Run& run) const override {
    const bool holds = *run.value(run.graph().operands(call)[0]) != std::byte{0};
    Trips trips(run, *this, holds ? 0 : 1);
    trips.runOnce();
    for (size_t i = 0; i < plans_[0]->program.outputs.size(); ++i)
      run.set(result(i), trips.output(i));
  }
};

}  // namespace

std::unique_ptr<Plan::Step> planControlFlow(Target& target, const PlanRequest& request,
                                            const Rewritten& program, NodeId id) {
  const Operators operators = request.trace.operators;
  const size_t position = operatorOf(operators, program.originOf(id));
  const char* name = position < operators.size() ? operators[position].name : nullptr;
  ControlFlow flow = ControlFlow::of(program.graph, id);
  switch (flow.op) {
    case Op::Loop: return std::make_unique<LoopStep>(target, request, std::move(flow), name);
    case Op::While: return std::make_unique<WhileStep>(target, request, std::move(flow), name);
    default: return std::make_unique<BranchStep>(target, request, std::move(flow), name);
  }
}

}  // namespace weft
