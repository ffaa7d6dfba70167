#pragma once

#include "runtime/record/recorder.h"

namespace weft {

/// Work that was recorded once, and can be replayed any number of times.
///
/// Replayed into an empty trace, it becomes that trace at once: see `RepeatedGraph`. After other
/// work its nodes are appended, and there they are fused and planned like any others.
class Fragment {
 public:
  struct Parameter {
    /// The buffer that stood in for it.
    std::shared_ptr<Buffer> stand_in;
    /// Set if it is one number, which the host will have.
    std::optional<DType> number;
  };
  struct Argument {
    /// Null for a number.
    Storage* storage = nullptr;
    /// The byte of the storage at which it starts, or the number as a Scalar node holds it.
    int64_t word = 0;
  };

  /// With fewer nodes, a flush costs more than appending them does.
  static constexpr size_t kMinOwnTraceLength = 128;

  /// An input that is no parameter is a constant. Random numbers are drawn one stretch after
  /// another, or as far from each other as they were if `first_draw` is given.
  Fragment(Trace trace, std::span<const Parameter> parameters, NodeSpan results,
           std::optional<uint64_t> first_draw = std::nullopt);

  const Graph& graph() const { return checked_.graph->graph(); }
  size_t length() const { return graph().size(); }
  /// How many random numbers one run takes.
  int64_t drawCount() const { return draw_count_; }
  /// Takes an argument for each parameter, and returns the results.
  std::vector<Expr> replay(Recorder& recorder, std::span<const Argument> arguments,
                           Draws draws) const;

 private:
  static constexpr size_t kConstant = std::numeric_limits<size_t>::max();

  /// The graph, and what refers to its nodes.
  struct Form {
    std::shared_ptr<RepeatedGraph> graph;
    /// By slot.
    std::vector<NodeId> inputs;
    std::vector<NodeId> results;
    std::vector<Operator> operators;

    Form only(const std::vector<bool>& members) const;
  };

  bool canBeTrace(const Recorder& recorder, std::span<const Argument> arguments) const;
  void fillScalars(std::span<int64_t> scalars, std::span<const Argument> arguments,
                   Draws draws) const;
  NodeSpan becomeTrace(Recorder& recorder, std::span<const Argument> arguments, Draws draws) const;
  std::vector<NodeId> append(Recorder& recorder, std::span<const Argument> arguments,
                             Draws draws) const;

  /// The side tables. Each draw's offset is from the first of a run.
  Trace trace_;
  /// For each of its inputs.
  std::vector<size_t> parameters_;
  /// The scalar that each parameter is which is a number.
  std::vector<std::pair<size_t, size_t>> numbers_;
  Form checked_;
  /// For when the host finds that all of `checks_` pass.
  Form unchecked_;
  std::vector<NodeId> checks_;
  int64_t draw_count_ = 0;
};

}  // namespace weft
