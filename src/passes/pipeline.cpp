#include "passes/pipeline.h"

#include "ir/verifier.h"
#include "passes/epilogues.h"
#include "passes/inlining.h"
#include "passes/joins.h"
#include "passes/narrow_weights.h"
#include "passes/padded_sums.h"
#include "passes/placement.h"
#include "passes/product_sums.h"

namespace weft {
namespace {

std::vector<NodeId> usedInputs(const Graph& graph, const std::vector<Placement>& placements) {
  std::vector<NodeId> inputs;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::Input && placements[id] != Placement::Dead) inputs.push_back(id);
  }
  return inputs;
}

}  // namespace

Schedule schedule(const Graph& recorded, NodeSpan recorded_outputs, const Orders& orders) {
  Schedule result;
  auto& [program, inputs, placements, steps, memory] = result;

  program = chooseLayouts(recorded, recorded_outputs, orders);
  program = keepWeightsNarrow(std::move(program));
  program = joinProductSums(std::move(program));
  program = scatterPaddedSums(std::move(program));
  program = splitStoredJoins(std::move(program));
  verify(program.graph, trait::kLaidOut);
  placements = placeValues(program.graph, program.outputs);
  std::vector<Stage> stages = buildStages(program.graph, placements);
  steps = fuse(program.graph, program.outputs, placements, std::move(stages));
  attachEpilogues(program.graph, steps);
  memory = planMemory(program.graph, program.outputs, steps);
  inputs = usedInputs(program.graph, placements);
  return result;
}

}  // namespace weft
