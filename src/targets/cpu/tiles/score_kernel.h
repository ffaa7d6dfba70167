#pragma once

#include "targets/cpu/tiles/block_kernel.h"
#include "targets/cpu/tiles/multiplier.h"

namespace weft::cpu {

/// The softmax inside attention, or its gradient, on a block of scores. It is written as a formula,
/// and goes through the same passes as any other.
class ScoreKernel {
 public:
  ScoreKernel(KernelCache& cache, DType type, bool has_mask, bool is_backward);

  struct Block {
    /// Replaced by the probabilities.
    MatrixView scores;
    MatrixView mask;
    /// One for each row, and contiguous. The forward pass writes them.
    MatrixView log_sums;
    /// The rest are for the backward pass. The probabilities' gradients, which become the scores'.
    MatrixView grads;
    MatrixView dots;
  };

  /// `scale` is as a Scalar node holds it.
  void run(const Block& block, int64_t rows, int64_t columns, int64_t scale) const;

 private:
  struct Binding {
    NodeId node;
    MatrixView Block::* matrix;
  };

  std::vector<Binding> bindings_;
  NodeId node_count_ = 0;
  int64_t element_bytes_;
  std::optional<BlockKernel> kernel_;
};

}  // namespace weft::cpu
