#pragma once

#include "ir/control_flow.h"
#include "ir/sharding.h"
#include "stablehlo/attention.h"
#include "stablehlo/indexing.h"

namespace weft::stablehlo {

/// The nodes that `roots` are computed from, themselves among them, in order. It stops at those
/// that are given, which it includes.
std::vector<NodeId> nodesFor(const Graph& graph, NodeSpan roots,
                             const std::function<bool(NodeId)>& is_given);

/// Turns the nodes of one graph into operations.
class Translator {
 public:
  /// What a graph shares with its regions.
  struct Context {
    Builder& builder;
    ScalarReader scalar;
    /// The attribute that stands for it, on a value with so many dimensions.
    std::function<std::string(const Sharding&, size_t rank)> spell;
    bool reports_checks = false;
    /// See `scatter`.
    bool keeps_order = false;
  };

  Translator(const Context& context, const Graph& graph) : context_(context), graph_(graph) {}

  /// The value may hold the node's bytes in any form.
  void give(NodeId id, Value value) { held_[id] = value; }
  void translate(NodeSpan roots);

  /// In the form that it was last computed in.
  Value held(NodeId id) const { return held_.at(id); }
  /// With the node's type and shape.
  Value valueOf(NodeId id) const;
  /// Three I64s: the node of the first check that has failed, or -1; its error's slot; its culprit.
  Value verdict() const;

 private:
  Type typeOf(NodeId id) const { return {graph_[id].type, graph_.sizes(id)}; }
  /// With the node's type, in any shape.
  Value elementsOf(NodeId id) const;
  Value scalarAt(int64_t slot, DType type) const {
    return context_.scalar(slot + first_scalar_, type);
  }

  Value translateValue(NodeId id);
  std::vector<Displacement> displacementsOf(NodeId id) const;
  Value translateWrite(NodeId id) const;
  Value translateReduction(NodeId id) const;
  Values translateCall(NodeId id);
  Value multiplySparse(NodeId id, const Values& operands);
  void check(NodeId id, Value failed, Value culprit);
  static Value hasPassed(Value verdict);

  // In control_flow.cpp.
  Values translateControlFlow(NodeId id);
  /// Takes a value for each operand, and brings the verdict up to date if there is one.
  Values translateRegion(NodeId id, const ControlFlow& flow, size_t region, const Values& operands,
                         std::optional<Value>& verdict) const;
  // The results of these two end with the verdict, if one is given.
  Values translateBranch(NodeId id, const ControlFlow& flow, std::optional<Value> verdict) const;
  Values translateLoop(NodeId id, const ControlFlow& flow, std::optional<Value> verdict) const;
  Values operandsOf(NodeId id) const;

  const Context& context_;
  const Graph& graph_;
  std::unordered_map<NodeId, Value> held_;
  std::optional<Value> verdict_;
  // For a region: where its stretches of the side tables start, and the outermost node around it.
  int64_t first_scalar_ = 0;
  int64_t first_check_ = 0;
  std::optional<NodeId> blamed_;
};

}  // namespace weft::stablehlo
