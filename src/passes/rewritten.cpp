#include "passes/rewritten.h"

namespace weft {

std::vector<uint32_t> countReaders(const Graph& graph, NodeSpan outputs) {
  std::vector<uint32_t> readers(graph.size());
  for (const NodeId output : outputs) ++readers[output];
  for (NodeId id = graph.size(); id-- > 0;) {
    if (readers[id] == 0 && !graph.mayFail(id)) continue;
    for (const NodeId operand : graph.operands(id)) ++readers[operand];
  }
  return readers;
}

Rewritten replaceNodes(const Rewritten& program, const Replacement& replacement) {
  Rewritten result{.output_orders = program.output_orders};
  std::vector<NodeId> copies;
  for (NodeId id = 0; id < program.graph.size(); ++id) {
    const NodeId made = replacement(id, copies, result.graph);
    copies.push_back(made != kNoNode ? made : result.graph.addCopy(program.graph, id, copies));
    result.origins.resize(result.graph.size(), program.originOf(id));
  }
  for (const NodeId output : program.outputs) result.outputs.push_back(copies[output]);
  return result;
}

}  // namespace weft
