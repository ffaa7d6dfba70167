#pragma once

#include "targets/cpu/tiles/block_kernel.h"
#include "targets/cpu/tiles/multiplier.h"

namespace weft::cpu {

/// The softmax inside attention, or its gradient, on a block of scores. It is written as a formula,
/// and goes through the same passes as any other.
class ScoreKernel {
 public:
  enum class Pass : uint8_t {
    Forward,
    /// Forward, over some of the keys.
    Part,
    Backward,
  };
  struct Kind {
    Pass pass;
    DType heads_type;
    bool has_mask = false;
    bool drops = false;
  };

  /// `weights` and `score_grads` are factors of the next products, and have the heads' type. Each
  /// may be written over what it is made from.
  struct Block {
    MatrixView scores;
    MatrixView mask;
    /// In the forward pass they have yet to be scaled.
    MatrixView weights;
    /// For the backward pass: of the probabilities, and of the scores.
    MatrixView grads;
    MatrixView score_grads;

    // The rest have one number for each row, and are contiguous.
    /// The forward pass writes these two.
    MatrixView scales;
    MatrixView log_sums;
    /// For the backward pass.
    MatrixView dots;
    /// A part writes these two: its largest score, and the sum of its weights.
    MatrixView largest;
    MatrixView totals;
    /// For dropout: the counter of the first draw.
    MatrixView counters;
  };

  /// As Scalar nodes hold them. All but the first are for dropout: see `Attention`.
  struct Numbers {
    int64_t scale = 0;
    int64_t limit = 0;
    int64_t factor = 0;
    int64_t seed = 0;
  };

  ScoreKernel(KernelCache& cache, const Kind& kind);

  void run(const Block& block, int64_t rows, int64_t columns, const Numbers& numbers) const;

 private:
  std::vector<std::pair<NodeId, MatrixView Block::*>> bindings_;
  std::vector<std::byte*> no_addresses_;
  std::optional<BlockKernel> kernel_;
};

}  // namespace weft::cpu
