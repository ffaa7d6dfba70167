#pragma once

#include "targets/cpu/llvm/tile_builder.h"

namespace weft::cpu {

/// Emits the widening of a panel of codes, in registers. Each weight has the bits that it would
/// have had in memory.
class Decoder {
 public:
  explicit Decoder(TileBuilder& builder);

  /// Of one step of the panel.
  int64_t stepBytes() const;
  /// Takes up the parameters of the next group.
  void beginRun();
  /// One of a step's vectors, as the Dot takes it.
  Value* weights(Value* step, int64_t vector);

 private:
  /// A step is widened to this many vectors of floats.
  int64_t floatVectors() const { return b_.tile.vectorsInPanel() * b_.dot.group; }
  Value* nibbles(Value* step, int64_t number);
  Value* floats(Value* step, int64_t number);

  TileBuilder& b_;
  const Decoding& decoding_;
  /// How many of the first adjustments are done along with taking a nibble's offset away.
  size_t merged_;
  std::vector<llvm::AllocaInst*> cursors_;
  /// For each adjustment, and each vector of floats.
  std::vector<std::vector<Value*>> parameters_;
  /// For each vector of floats: what is added to a nibble, or to its product with the scale.
  std::vector<Value*> offsets_;
  Value* least_code_ = nullptr;
};

}  // namespace weft::cpu
