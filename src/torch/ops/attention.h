#pragma once

#include "torch/dispatch/operator_table.h"

// What attention shares with and without dropout.

namespace weft::aten {

struct AttentionCall {
  /// Its draws are numbered from `offset`. Both are I64 tensors with no dimensions.
  struct Dropout {
    double rate;
    Tensor offset;
    Tensor seed;
  };

  const Tensor& query;
  const Tensor& key;
  const Tensor& value;
  const Tensor& mask;
  bool is_causal;
  std::optional<double> scale;
  std::optional<Dropout> dropout;

  /// Whether generated code can compute it, if need be once PyTorch has converted a boolean mask.
  bool isPlain(bool may_convert_mask = false) const;
  /// Fills the output, and the logarithms of the softmax's sums.
  void record(const Tensor& output, const Tensor& log_sums) const;
  /// Returns the gradients of the query, the key and the value.
  Results recordBackward(const Tensor& grad, const Tensor& output, const Tensor& log_sums) const;
};

/// Whether attention with dropout should take the fused operator, which holds no scores.
bool fusesDropout(const AttentionCall& call, double rate);
void addAttentionDropout(OperatorTable& table);

}  // namespace weft::aten
