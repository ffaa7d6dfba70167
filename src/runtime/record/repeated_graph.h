#pragma once

#include <mutex>
#include <optional>

#include "ir/graph.h"

namespace weft {

/// A graph that is the whole of one trace after another. Its nodes are lent to each in turn, and
/// its plans are found by a digest, so that neither takes time that grows with it.
class RepeatedGraph {
 public:
  explicit RepeatedGraph(Graph graph);

  const Graph& graph() const { return graph_; }
  const std::string& digest() const { return digest_; }

  /// A copy is made only while the last one is still out.
  Graph lend();
  void takeBack(Graph lent);

 private:
  Graph graph_;
  std::string digest_;
  std::mutex mutex_;
  std::optional<Graph> spare_;
};

}  // namespace weft
