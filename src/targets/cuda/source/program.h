#pragma once

#include "codegen/loop_nest.h"

namespace weft::cuda {

/// A kernel, with the choices that its source for a GPU depends on.
struct Program {
  /// Only the width of the indices depends on the arguments.
  explicit Program(const LoopNest& nest);

  Kernel kernel;
  /// How many neighbouring elements a thread does at a time.
  int lanes = 1;
  /// Whether positions need 64 bits.
  bool has_wide_indices = false;
  /// Whether one launch serves several sets of arguments.
  bool is_batched = false;

  bool variesAlongLanes(ValueId id) const { return varies_[id]; }
  /// Whether a load or a store takes its lanes from one place, side by side.
  bool isContiguous(const Instruction& access) const;
  /// Whether steps of one row may write to the same element.
  bool collides(const Instruction& write) const;
  /// Whether several blocks may share one row.
  bool canSplitRows() const { return kernel.passCount() == 1 && kernel.count(Op::Scan) == 0; }
  /// The room for one lane of any spilled value.
  int64_t spilledLaneBytes() const;

  /// The size of one set of arguments.
  int64_t workWords() const;
  /// How many sets a batch has room for.
  int64_t batchCapacity() const;

  /// Equal for two programs only if their sources are.
  std::string key() const;

 private:
  int chooseLanes() const;

  std::vector<bool> varies_;
};

/// CUDA C++ that NVRTC compiles as it stands. abi.h describes its entry.
std::string sourceOf(const Program& program);

}  // namespace weft::cuda
