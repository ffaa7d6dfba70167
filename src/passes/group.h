#pragma once

#include "passes/stage.h"

namespace weft {

/// A stage within a group. Its addresses are over the group's loops.
struct Member {
  Stage stage;
  /// Whether it runs in the inner loops too, rather than once for each outer position.
  bool spans_inner = true;
  /// See `Instruction::block`.
  uint16_t block = 0;
  /// Whether anything outside the group needs its value.
  bool escapes = true;

  /// A reduction's value exists only once its loop has ended.
  uint16_t resultBlock() const { return block + (stage.reduces() ? 1 : 0); }
};

/// Stages that run as one kernel. They share the outer loops, and for each outer position go over
/// the inner loops as many times as their reductions require: three times for a softmax.
struct Group {
  Loops loops;
  /// In program order.
  std::vector<Member> members;

  explicit Group(Stage stage);
  Group() = default;

  const Member* find(NodeId node) const;
  /// The member whose value an instruction loads, or null.
  const Member* producerOf(const Instruction& load) const {
    return load.op == Op::Load ? find(load.node()) : nullptr;
  }
  int passCount() const;
};

/// Moves `child` into `parent` and returns true, if one kernel can do the work of both. That is so
/// when a value made in one is read in the other only at the iteration that makes it.
bool tryFuse(const Graph& graph, Group& parent, Group& child);

}  // namespace weft
