// Attention, wherever eager would pick its fused kernel on the CPU. What is too small for generated
// code is a library call inside the graph, and so is all of it on a target that generates no
// products.

#include <ATen/ExpandUtils.h>

#include "ir/attention.h"
#include "torch/device/selection.h"
#include "torch/ops/families.h"
#include "torch/ops/products.h"

namespace weft::aten {
namespace {

constexpr int64_t kUsualKeys = 128;

void requirePlainAttention(const Tensor& query, const Tensor& key, const Tensor& value,
                           double dropout, const Tensor& mask) {
  require(haveMatchingHeads(query, key, value) && dropout == 0);
  if (!mask.defined()) return;
  require(mask.dtype() == query.dtype() || typeOf(mask) == mathType(typeOf(query)));
  require((mask.dim() == 2 || mask.dim() == 4) &&
          at::is_expandable_to(mask.sizes(),
                               {query.size(0), query.size(1), query.size(2), key.size(2)}));
}

/// A tensor of sizes (batch, heads, length, ...) that lies in memory as (batch, length, heads,
/// ...).
Tensor withHeadsInside(at::IntArrayRef sizes, at::ScalarType type) {
  Ints stored = sizes.vec();
  std::swap(stored[1], stored[2]);
  Ints strides = rowMajorStrides(stored);
  std::swap(strides[1], strides[2]);
  return makeTensor(sizes, strides, type);
}

Results attention(const Tensor& query, const Tensor& key, const Tensor& value, double dropout,
                  bool /*is_causal*/, const Tensor& mask) {
  requirePlainAttention(query, key, value, dropout, mask);
  return {makeTensor(query.sizes(), stridesLike(query), query.scalar_type()),
          withHeadsInside(query.sizes().slice(0, 3), scalarType(mathType(typeOf(query))))};
}

Results attentionBackward(const Tensor& grad, const Tensor& query, const Tensor& key,
                          const Tensor& value, const Tensor& /*output*/, const Tensor& /*log_sum*/,
                          double dropout, bool /*is_causal*/, const Tensor& mask) {
  requirePlainAttention(query, key, value, dropout, mask);
  require(grad.sizes() == query.sizes());
  const at::ScalarType type = query.scalar_type();
  return {withHeadsInside(query.sizes(), type), withHeadsInside(key.sizes(), type),
          withHeadsInside(value.sizes(), type)};
}

template <size_t Query>
bool isTiled(Arguments arguments) {
  const Tensor& query = arguments[Query].toTensor();
  const Tensor& key = arguments[Query + 1].toTensor();
  // In decoding, the keys grow from few to many.
  return key.dim() == 4 && suitsTiles(query.numel() * std::max<int64_t>(key.size(2), kUsualKeys));
}

Expr scaleOf(const Tensor& query, std::optional<double> scale) {
  const double usual = 1 / std::sqrt(static_cast<double>(query.size(3)));
  return convertedNumber(scale.value_or(usual), mathType(typeOf(query)));
}

/// Gathers the operands of Attend or AttendBackward.
class AttentionBuilder {
 public:
  AttentionBuilder(const Tensor& query, const Tensor& key, const Tensor& value, double dropout,
                   bool is_causal, const Tensor& mask, std::optional<double> scale) {
    requirePlainAttention(query, key, value, dropout, mask);
    // Hidden scores are minus infinity before they are scaled.
    require(!is_causal || scale.value_or(1) > 0);
    shape.query = add(read(query));
    shape.key = add(read(key));
    shape.value = add(read(value));
    shape.is_causal = is_causal;
    const Expr factor = scaleOf(query, scale);
    shape.scale_slot = static_cast<int64_t>(factor.graph().slot(factor.id()));
    if (!mask.defined()) return;
    const Ints scores{query.size(0), query.size(1), query.size(2), key.size(2)};
    // What is broadcast stays so, but for the keys.
    Layout stored = read(mask).layout();
    for (size_t d = 0; d < stored.rank(); ++d) {
      if (stored.strides[d] == 0) stored.sizes[d] = 1;
    }
    stored.sizes.back() = key.size(2);
    if (mask.size(-1) == 1) stored.strides.back() = 0;
    const Expr rows = view(read(mask).source(), stored, typeOf(mask)).to(factor.type());
    const Strided found = stridedOf(rows);
    const bool is_usable = found.layout.strides.back() == 1;
    operands.push_back(is_usable ? found.source : rows);
    shape.mask = (is_usable ? found.layout : Layout::rowMajor(rows.sizes())).expanded(scores);
  }

  Layout add(Expr heads) {
    // Pairs of features may be multiplied at once.
    const DType type = heads.size(3) % 2 == 0
                           ? capabilities().factor_type(heads.type(), heads.type())
                           : mathType(heads.type());
    Strided found = castInPlace(heads, type);
    operands.push_back(found.source);
    return std::move(found.layout);
  }

  std::vector<Expr> operands;
  Attention shape;
};

/// Fills a tensor that a shape rule has made, from a value over batch, positions and heads.
void writeHeads(const Tensor& tensor, Expr value) {
  write(tensor, value.permute(Ints{0, 2, 1, 3}));
}

/// With one query for each head of keys, every key and value is used once. Packing them would cost
/// more than the two reductions that this is.
Results thinAttention(const Tensor& query, const Tensor& key, const Tensor& value, double dropout,
                      const Tensor& mask, std::optional<double> scale) {
  Results results = attention(query, key, value, dropout, false, mask);
  const DType type = typeOf(query);
  const Ints row{query.size(0), query.size(1), 1, key.size(2)};
  Expr scores = sum(readMath(query, type) * readMath(key, type), dimBit(3)).reshape(row) *
                scaleOf(query, scale);
  if (mask.defined()) scores = scores + read(mask).to(scores.type());
  const auto [weights, scale_of_row, log_sum] = softmaxOfScores(scores);
  const Expr probability = weights * scale_of_row;
  write(
      results[0],
      sum(probability.reshape(Ints{row[0], row[1], row[3], 1}) * readMath(value, type), dimBit(2)));
  write(results[1], log_sum.reshape(results[1].sizes()));
  return results;
}

Results tiledAttention(const Tensor& query, const Tensor& key, const Tensor& value, double dropout,
                       bool is_causal, const Tensor& mask, std::optional<double> scale) {
  if (!is_causal && query.dim() == 4 && query.size(2) == 1 && query.size(1) == key.size(1)) {
    return thinAttention(query, key, value, dropout, mask, scale);
  }
  const AttentionBuilder builder(query, key, value, dropout, is_causal, mask, scale);
  const auto [output, log_sums] = attend(builder.operands, builder.shape);
  Results results = attention(query, key, value, dropout, is_causal, mask);
  writeHeads(results[0], output);
  write(results[1], log_sums);
  return results;
}

Results tiledAttentionBackward(const Tensor& grad, const Tensor& query, const Tensor& key,
                               const Tensor& value, const Tensor& output, const Tensor& log_sum,
                               double dropout, bool is_causal, const Tensor& mask,
                               std::optional<double> scale) {
  Results results =
      attentionBackward(grad, query, key, value, output, log_sum, dropout, is_causal, mask);
  require(output.sizes() == query.sizes() && log_sum.sizes() == query.sizes().slice(0, 3));
  AttentionBuilder builder(query, key, value, dropout, is_causal, mask, scale);
  const DType type = typeOf(query);
  const Expr dots = sum(readMath(grad, type) * readMath(output, type), dimBit(3));
  builder.shape.gradient = builder.add(read(grad));
  const Strided log_sums = stridedOf(readMath(log_sum, mathType(type)));
  builder.operands.push_back(
      withoutReshapes(view(log_sums.source, log_sums.layout, mathType(type))));
  builder.operands.push_back(dots);
  const std::array<Expr, 3> gradients = attendBackward(builder.operands, builder.shape);
  for (size_t i = 0; i < gradients.size(); ++i) writeHeads(results[i], gradients[i]);
  return results;
}

}  // namespace

void addAttention(OperatorTable& table) {
  addAttentionChoice(table);
  table.lowerIf("_scaled_dot_product_flash_attention_for_cpu", isTiled<0>, tiledAttention);
  table.lowerIf("_scaled_dot_product_flash_attention_for_cpu_backward", isTiled<1>,
                tiledAttentionBackward);
  table.shapeRule("_scaled_dot_product_flash_attention_for_cpu", attention);
  table.shapeRule("_scaled_dot_product_flash_attention_for_cpu_backward", attentionBackward);
  table.cannotFailOnFloats({"_scaled_dot_product_flash_attention_for_cpu",
                            "_scaled_dot_product_flash_attention_for_cpu_backward"});
  addTransformerLayers(table);
}

}  // namespace weft::aten
