// In inference, `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` are one operator each.
// They are composed of others, and fuse like those.

#include <ATen/ops/_native_multi_head_attention.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>

#include "torch/nested/sequences.h"
#include "torch/ops/families.h"

namespace weft::aten {
namespace {

constexpr double kHiddenScore = -std::numeric_limits<double>::infinity();

enum MaskType : int64_t { kSameForBatch = 0, kKeyPadding = 1, kForEachScore = 2 };

/// Where queries may not look, over batch, heads, queries and keys. What is broadcast stays so.
Tensor hiddenKeys(const Tensor& mask, std::optional<int64_t> type, const Ints& scores) {
  require(isOnDevice(mask) && type.has_value());
  Tensor hidden = mask;
  if (type == kSameForBatch && mask.sizes().equals({scores[2], scores[3]})) {
    hidden = mask.unsqueeze(0).unsqueeze(0);
  } else if (type == kKeyPadding && mask.sizes().equals({scores[0], scores[3]})) {
    hidden = mask.unsqueeze(1).unsqueeze(1);
  } else {
    require(type == kForEachScore && mask.sizes().equals(scores));
  }
  for (int64_t d = 0; d < 3; ++d) {
    if (hidden.stride(d) == 0) hidden = hidden.narrow(d, 0, 1);
  }
  return hidden.to(at::kBool);
}

struct Attended {
  /// Over batch, positions and features.
  Tensor context;
  Tensor weights;
};

/// `packed` has the queries, the keys and the values side by side.
Attended attendToSelf(const Tensor& packed, int64_t heads, const Tensor& hidden,
                      bool needs_weights) {
  const std::vector<Tensor> parts =
      packed.unflatten(2, {3, heads, -1}).permute({2, 0, 3, 1, 4}).unbind();
  if (needs_weights) {
    Tensor scores = parts[0].mul(1 / std::sqrt(parts[0].size(3))).matmul(parts[1].mT());
    if (hidden.defined()) scores = scores.masked_fill(hidden, kHiddenScore);
    const Tensor weights = scores.softmax(3);
    return {weights.matmul(parts[2]).transpose(1, 2).flatten(2), weights};
  }
  std::optional<Tensor> bias;
  if (hidden.defined()) bias = packed.new_zeros(hidden.sizes()).masked_fill(hidden, kHiddenScore);
  Tensor context = std::get<0>(at::_scaled_dot_product_flash_attention_for_cpu(
                                   parts[0], parts[1], parts[2], 0, false, bias))
                       .transpose(1, 2);
  // Eager's softmax of no scores at all.
  if (bias) context = context.masked_fill(hidden.all(3, true).transpose(1, 2), std::nan(""));
  return {context.flatten(2), Tensor()};
}

Tensor projected(const std::array<Tensor, 3>& inputs, const Tensor& weight, const Tensor& bias) {
  if (inputs[0].is_same(inputs[1]) && inputs[0].is_same(inputs[2]))
    return at::linear(inputs[0], weight, bias);
  std::vector<Tensor> parts = weight.chunk(3);
  const std::vector<Tensor> biases = bias.chunk(3);
  for (size_t i = 0; i < parts.size(); ++i) {
    require(inputs[i].sizes() == inputs[0].sizes());
    parts[i] = at::linear(inputs[i], parts[i], biases[i]);
  }
  return at::cat(parts, -1);
}

Results multiHeadAttention(const Tensor& query, const Tensor& key, const Tensor& value,
                           int64_t width, int64_t heads, const Tensor& input_weight,
                           const Tensor& input_bias, const Tensor& output_weight,
                           const Tensor& output_bias, const Tensor& mask, bool needs_weights,
                           bool averages_weights, std::optional<int64_t> mask_type) {
  require(query.dim() == 3 && query.numel() > 0 && query.is_floating_point() && heads > 0 &&
          width % heads == 0 && input_weight.sizes().equals({3 * width, width}) &&
          input_bias.sizes().equals({3 * width}));
  Tensor output;
  Attended attended;
  if (query.is_nested()) {
    require(!mask.defined() && query.is_same(key) && query.is_same(value));
    // Only attention itself spends work on padding.
    const Sequences sequences(query);
    const Tensor padding = sequences.padding(sequences.longest()).unsqueeze(1);
    const Tensor packed = at::linear(sequences.rowsOfNested(query), input_weight, input_bias);
    attended = attendToSelf(sequences.padded(packed, sequences.longest()), heads,
                            padding.unsqueeze(2), needs_weights);
    if (needs_weights) attended.weights = attended.weights.masked_fill(padding.unsqueeze(3), 0);
    output = sequences.nested(
        at::linear(sequences.rowsOfPadded(attended.context), output_weight, output_bias));
  } else {
    require(query.size(2) == width && !key.is_nested() && !value.is_nested());
    const Ints scores{query.size(0), heads, query.size(1), query.size(1)};
    const Tensor hidden = mask.defined() ? hiddenKeys(mask, mask_type, scores) : mask;
    attended = attendToSelf(projected({query, key, value}, input_weight, input_bias), heads, hidden,
                            needs_weights);
    output = at::linear(attended.context, output_weight, output_bias);
  }
  return {output, needs_weights && averages_weights ? attended.weights.mean(1) : attended.weights};
}

Tensor encoderLayer(const Tensor& source, int64_t width, int64_t heads, const Tensor& input_weight,
                    const Tensor& input_bias, const Tensor& output_weight,
                    const Tensor& output_bias, bool uses_gelu, bool norms_first, double epsilon,
                    const Tensor& first_scale, const Tensor& first_shift,
                    const Tensor& second_scale, const Tensor& second_shift, const Tensor& up_weight,
                    const Tensor& up_bias, const Tensor& down_weight, const Tensor& down_bias,
                    const std::optional<Tensor>& mask, std::optional<int64_t> mask_type) {
  require(source.numel() > 0);
  // The sum is made in place, and so under autocast has the block's type, as in eager.
  const auto residual = [&](const Tensor& x, const Tensor& scale, const Tensor& shift,
                            const auto& block) {
    const auto norm = [&](const Tensor& y) {
      return at::layer_norm(y, {width}, scale, shift, epsilon);
    };
    const Tensor sum = block(norms_first ? norm(x) : x).add_(x);
    return norms_first ? sum : norm(sum);
  };
  const Tensor mixed = residual(source, first_scale, first_shift, [&](const Tensor& x) {
    return std::get<0>(at::_native_multi_head_attention(
        x, x, x, width, heads, input_weight, input_bias, output_weight, output_bias, mask,
        /*need_weights=*/false, /*average_attn_weights=*/true, mask_type));
  });
  return residual(mixed, second_scale, second_shift, [&](const Tensor& x) {
    const Tensor wide = at::linear(x, up_weight, up_bias);
    return at::linear(uses_gelu ? at::gelu(wide) : wide.relu(), down_weight, down_bias);
  });
}

}  // namespace

void addTransformerLayers(OperatorTable& table) {
  table.compose("_native_multi_head_attention", multiHeadAttention);
  table.compose("_transformer_encoder_layer_fwd", encoderLayer);
}

}  // namespace weft::aten
