#include "ir/subgraph.h"

namespace weft {

void addAncestors(const Graph& graph, std::vector<bool>& members) {
  for (NodeId id = graph.size(); id-- > 0;) {
    if (!members[id]) continue;
    for (const NodeId operand : graph.operands(id)) members[operand] = true;
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::Result) members[id] = members[graph.operands(id)[0]];
  }
}

Subgraph subgraphOf(const Graph& graph, const std::vector<bool>& members) {
  Subgraph result;
  for (NodeId id = 0; id < graph.size(); ++id) {
    result.numbers.push_back(result.graph.size());
    if (members[id]) result.graph.addCopy(graph, id, result.numbers);
  }
  result.numbers.push_back(result.graph.size());
  return result;
}

}  // namespace weft
