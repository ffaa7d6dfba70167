#pragma once

#include <variant>

#include "torch/lazy/symbolic_call.h"

namespace weft::aten {

/// Operators on lazy tensors, in order, as one library call. By the time that it runs, each count
/// is known when it is needed. So it records them on a nested device, where they are fused like
/// any others. Its storages are numbered slots.
struct CallSequence final : LibraryCall {
  struct Result {
    size_t position;
    size_t slot;
    TensorShape tensor;
  };
  struct Operation {
    SymbolicCall call;
    /// For each operand.
    std::vector<size_t> slots;
    std::vector<Result> results;
    /// They stand alone among the results' sizes, which give them their values.
    Symbols counts;
    Draws draws;
    /// A write that is left out unless this holds.
    std::optional<Condition> guard;
  };
  struct Check {
    Condition condition;
    ErrorKind kind;
    std::string message;
  };
  struct Step {
    std::variant<Operation, Check> work;
    CallSite site;
  };

  struct Slot {
    Size bytes;
    bool is_boxed = false;
    /// The number of the last step that uses it.
    size_t last_use = 0;
  };
  /// An argument or a result of the call: a slot, or a count.
  using SlotOrCount = std::variant<size_t, std::shared_ptr<Symbol>>;

  void run(std::span<const Memory> arguments, std::span<Memory> results) override;

  std::vector<Step> steps;
  std::vector<Slot> slots;
  /// A count comes before the slots whose sizes need it.
  std::vector<SlotOrCount> inputs;
  std::vector<SlotOrCount> outputs;
};

}  // namespace weft::aten
