#pragma once

#include "ir/control_flow.h"
#include "runtime/record/recorder.h"

namespace weft {

/// Turns functions that were recorded under a `Capture` into the regions of one node.
class RegionBuilder {
 public:
  /// `flow` has no regions yet, and its node is to have `operand_count` operands.
  RegionBuilder(ControlFlow flow, size_t operand_count)
      : flow_(std::move(flow)), operand_count_(operand_count) {}

  /// The first inputs of `trace` stand for the operands. Any others are constants.
  void addRegion(const Trace& trace, NodeSpan outputs);

  /// How many random numbers the node takes.
  int64_t drawCount() const;
  /// Adds the node to the recorder's trace, and returns its results. It is called once.
  std::vector<Expr> record(Recorder& recorder, std::vector<Expr> operands, Draws draws);

 private:
  /// A function without its dead nodes. Its slots still index its own trace's tables.
  struct Function {
    Trace trace;
    std::vector<NodeId> outputs;
  };

  /// The offset and the seed of a trip's random numbers are two further operands, from here on. A
  /// loop carries them.
  size_t placeOfDraws() const { return flow_.op == Op::Branch ? operand_count_ : flow_.carried; }
  Region regionOf(const Function& function, Recorder& recorder, std::vector<Expr>& operands) const;

  ControlFlow flow_;
  size_t operand_count_;
  std::vector<Function> functions_;
  int64_t draws_in_trip_ = 0;
};

}  // namespace weft
