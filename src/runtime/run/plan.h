#pragma once

#include "passes/layouts.h"
#include "passes/memory_plan.h"
#include "runtime/cache/kernel_cache.h"
#include "runtime/record/trace.h"

namespace weft {

class Run;

/// All that is needed to run one graph again, with other inputs and scalars.
struct Plan {
  /// A piece of work that reads some values, and makes others.
  struct Step {
    virtual ~Step() = default;

    /// Its destinations have their memory by now. It reports bad data by throwing a FailedCheck.
    virtual void run(Run& run) const = 0;
    /// Roughly, of memory that it takes besides these fields.
    virtual size_t footprint() const { return 0; }

    /// The node of a routine or a library call.
    NodeId call = kNoNode;
    bool is_library_call = false;
    StepMemory memory;
    /// The values from earlier steps, and the inputs, that it uses.
    std::vector<NodeId> reads;
    NodeId first_node = kNoNode;
    int64_t result_bytes = 0;
    /// A guess at what it allocates for itself while it runs.
    int64_t scratch_bytes = 0;
    /// A guess at its nanoseconds on one of the host's threads, if there is one.
    std::optional<int64_t> work;
    /// After the operators of the first trace that had this plan.
    std::string name;
    /// Null if it accounts for its own work.
    Cost* cost = nullptr;
  };

  virtual ~Plan() = default;

  /// Performs the steps in order, with whatever they share for the length of one run.
  virtual void run(Run& run) const = 0;

  /// All nodes in a plan are this graph's.
  Rewritten program;
  std::vector<NodeId> inputs;
  /// Further inputs, which may be there only in a packed form. A step that finds no use for that
  /// has to ask the buffer for its contents.
  std::vector<NodeId> packed_inputs;
  std::vector<std::unique_ptr<Step>> steps;
  /// The steps from this one on cannot fail on bad data, and so may overwrite inputs.
  size_t first_safe_step = 0;
  /// Whether its memory is the host's, and a step's work is done when it returns. Small writes to
  /// inputs can then be undone, and so are made in place even before that step.
  bool can_undo_writes = false;
  /// That of its steps, library calls aside, if each has a guess and the host does the work.
  std::optional<int64_t> work;
  /// Each that its steps use, once, in order of address.
  std::vector<const MachineCode*> kernels;
};

/// A graph that has no plan yet.
struct PlanRequest {
  const Trace& trace;
  NodeSpan outputs;
  /// What is requested of it is compiled once the plan is built.
  KernelCache& kernels;
  Metrics& metrics;
  /// Only a target that shares the host's memory is given any.
  Orders orders;
};

struct FailedCheck {
  NodeId check;
  int64_t culprit;
  /// That of its error, if `check` is control flow that holds it.
  std::optional<size_t> slot;
};

}  // namespace weft
