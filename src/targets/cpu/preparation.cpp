#include "targets/cpu/preparation.h"

#include "targets/cpu/tiles/origin.h"

namespace weft::cpu {
namespace {

/// On whose behalf a value is read.
struct Readers {
  bool is_read = false;
  /// Null if it is not one routine's alone.
  const Routine* routine = nullptr;
  bool needs_plain = false;

  void add(const Routine* served) {
    routine = is_read && routine != served ? nullptr : served;
    is_read = true;
  }
};

}  // namespace

Preparation findPreparation(const Schedule& schedule,
                            std::span<const std::unique_ptr<Plan::Step>> steps) {
  const Graph& graph = schedule.program.graph;
  std::vector<Readers> readers(graph.size());
  const auto readPlain = [&](NodeId id, const Routine* served) {
    readers[id].add(served);
    readers[id].needs_plain = true;
  };
  for (const NodeId output : schedule.program.outputs) readPlain(output, nullptr);

  Preparation result{std::vector<const Routine*>(steps.size())};
  for (size_t s = steps.size(); s-- > 0;) {
    const ScheduledStep& step = schedule.steps[s];
    if (!step.isCall()) {
      Readers all;
      for (const Destination& made : steps[s]->memory.destinations)
        all.add(readers[made.node].routine);
      result.served[s] = mayFail(graph, step) ? nullptr : all.routine;
      for (const NodeId read : steps[s]->reads) readPlain(read, result.served[s]);
      continue;
    }
    const auto* routine = dynamic_cast<const Routine*>(steps[s].get());
    if (routine != nullptr && !routine->keepsOperands()) routine = nullptr;
    const NodeSpan operands = graph.operands(step.call);
    const size_t kept = routine == nullptr ? 0 : rightOperandsOf(graph, step.call).size();
    for (size_t i = 0; i < operands.size(); ++i) {
      i == 1 && routine != nullptr ? readers[operands[i]].add(routine)
                                   : readPlain(operands[i], i == 0 || i > kept ? nullptr : routine);
    }
    for (const Member& member : step.group.members) {
      for (const Instruction& load : member.stage.body.code) {
        if (load.op == Op::Load) readPlain(load.node(), nullptr);
      }
    }
  }
  std::ranges::copy_if(schedule.inputs, std::back_inserter(result.packed_inputs),
                       [&](NodeId id) { return readers[id].is_read && !readers[id].needs_plain; });
  return result;
}

}  // namespace weft::cpu
