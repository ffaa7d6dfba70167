#pragma once

#include "targets/cpu/llvm/epilogue_emitter.h"

namespace weft::cpu {

/// Emits what becomes of each tile's sums, in the order of the tiles: they are stored, or added to
/// the result, or go through an epilogue.
class SumWriter {
 public:
  /// Row by row, each with the tile's vectors.
  using Sums = llvm::ArrayRef<llvm::AllocaInst*>;

  SumWriter(TileBuilder& builder, const Processor& target);

  /// So that the result's lines arrive while the sums are made.
  void prefetch(int64_t height);
  void store(Sums sums, int64_t height);
  /// For a tile with an epilogue. It always has `kTileRows`, and a last one repeats its last row.
  void finish(Sums sums);

 private:
  using Values = llvm::SmallVector<Value*>;

  Values targetsOf(int64_t height);
  Value* vectorAt(Value* row, int64_t vector);
  Value* load(Value* row, int64_t vector);
  void store(Value* sum, Value* row, int64_t vector);
  void when(size_t flag, const Builder::Body& body);

  TileBuilder& b_;
  DType type_ = b_.dot.sum();
  int64_t vectors_ = b_.tile.vectors;
  /// The first row of the next tile.
  llvm::AllocaInst* row_ = b_.variable(b_.index(0));
  /// The columns of each vector that exist, if stores are masked.
  Values masks_;
  std::optional<EpilogueEmitter> epilogue_;
};

}  // namespace weft::cpu
