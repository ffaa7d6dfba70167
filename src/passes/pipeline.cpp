#include "passes/pipeline.h"

#include "ir/verifier.h"
#include "passes/epilogues.h"
#include "passes/inlining.h"
#include "passes/placement.h"
#include "passes/product_sums.h"

namespace weft {

Schedule schedule(const Graph& recorded, NodeSpan recorded_outputs) {
  Rewritten program = joinProductSums(chooseLayouts(recorded, recorded_outputs));
  const Graph& graph = program.graph;
  const NodeSpan outputs = program.outputs;
  verify(graph);
  std::vector<Placement> placements = placeValues(graph, outputs);
  std::vector<Stage> stages = buildStages(graph, placements);
  std::vector<Step> steps = fuse(graph, outputs, placements, std::move(stages));
  attachEpilogues(graph, steps);
  std::vector<StepMemory> memory = planMemory(graph, outputs, steps);

  std::vector<NodeId> inputs;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::Input && placements[id] != Placement::Dead) inputs.push_back(id);
  }
  return {std::move(program), std::move(inputs), std::move(placements), std::move(steps),
          std::move(memory)};
}

}  // namespace weft
