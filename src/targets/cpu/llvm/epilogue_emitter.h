#pragma once

#include "targets/cpu/llvm/tile_builder.h"

namespace weft::cpu {

/// Emits the tile's epilogue on sums that are in registers. Each value is computed as seldom as it
/// can be: once, for each row, for each vector of columns, or for each of both.
class EpilogueEmitter {
 public:
  /// `arguments` points at the kernel's, bound for the whole result.
  EpilogueEmitter(TileBuilder& builder, Value* arguments);

  /// A last tile repeats its last row. Of such repeats, only the first has to have the right sums.
  void setRows(llvm::ArrayRef<Value*> rows);
  /// `sums` has one vector for each row, from `column` on.
  void emit(llvm::ArrayRef<Value*> sums, Value* column);

 private:
  static constexpr unsigned kByRow = 1;
  static constexpr unsigned kByColumn = 2;

  struct State {
    /// What it changes with.
    unsigned changes = 0;
    /// These have one for each row, or one for all.
    llvm::SmallVector<Value*, 8> values;
    llvm::SmallVector<Value*, 8> addresses;
  };

  Value* argument(int64_t number);
  Value* addressOf(size_t id, size_t row, Value* column);
  Value* operand(const Instruction& code, size_t position, size_t row) const;
  Value* compute(size_t id, size_t row, Value* column);
  void computeAll(unsigned changes, Value* column);

  TileBuilder& b_;
  const Kernel& kernel_;
  size_t sums_;
  Value* arguments_;
  size_t rows_ = 0;
  std::vector<State> states_;
};

}  // namespace weft::cpu
