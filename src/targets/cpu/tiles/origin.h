#pragma once

#include "runtime/run/run.h"

namespace weft::cpu {

/// The operands that the right factor of a contraction is made of.
inline NodeSpan rightOperandsOf(const Graph& graph, NodeId call) {
  return graph.operands(call).subspan(
      1, graph[call].op == Op::ContractCodes ? std::dynamic_extent : 1);
}

/// What the right factor of a contraction is made from, if all of that is there before the graph
/// begins. Its packed form can then be kept from run to run. It is a weight as it stands, a cast of
/// one, or codes with their parameters, however they are unpacked.
class Origin {
 public:
  static std::optional<Origin> of(const Graph& graph, NodeId call);

  /// The input beside which the packed form is kept: the largest.
  NodeId owner() const { return inputs_[owner_]; }
  /// Equal in two runs only if the owner then gives the same factor.
  std::string keyIn(const Run& run) const;

 private:
  bool add(const Graph& graph, NodeId id, std::vector<NodeId>& seen);

  std::string formula_;
  std::vector<NodeId> inputs_;
  size_t owner_ = 0;
  std::vector<size_t> scalars_;
};

}  // namespace weft::cpu
