#include "runtime/record/repeated_graph.h"

#include <utility>

#include "support/digest.h"

namespace weft {

RepeatedGraph::RepeatedGraph(Graph graph)
    : graph_(std::move(graph)), digest_(digestOf(graph_.key())) {}

Graph RepeatedGraph::lend() {
  const std::scoped_lock lock(mutex_);
  std::optional<Graph> spare = std::exchange(spare_, std::nullopt);
  if (spare) return std::move(*spare);
  return graph_;
}

void RepeatedGraph::takeBack(Graph lent) {
  const std::scoped_lock lock(mutex_);
  spare_ = std::move(lent);
}

}  // namespace weft
