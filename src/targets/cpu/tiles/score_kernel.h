#pragma once

#include "targets/cpu/tiles/block_kernel.h"
#include "targets/cpu/tiles/multiplier.h"

namespace weft::cpu {

/// The softmax inside attention, or its gradient, on a block of scores. It is written as a formula,
/// and goes through the same passes as any other.
class ScoreKernel {
 public:
  /// `weights` and `score_grads` are factors of the next products, and have the heads' type. Each
  /// may be written over what it is made from. The last three are one for each row, and contiguous.
  struct Block {
    MatrixView scores;
    MatrixView mask;
    /// In the forward pass they have yet to be scaled.
    MatrixView weights;
    /// For the backward pass: of the probabilities, and of the scores.
    MatrixView grads;
    MatrixView score_grads;
    /// The forward pass writes these two.
    MatrixView scales;
    MatrixView log_sums;
    /// For the backward pass.
    MatrixView dots;
  };

  ScoreKernel(KernelCache& cache, DType heads_type, bool has_mask, bool is_backward);

  /// `scale` is as a Scalar node holds it.
  void run(const Block& block, int64_t rows, int64_t columns, int64_t scale) const;

 private:
  std::vector<std::pair<NodeId, MatrixView Block::*>> bindings_;
  std::vector<std::byte*> no_addresses_;
  std::optional<BlockKernel> kernel_;
};

}  // namespace weft::cpu
