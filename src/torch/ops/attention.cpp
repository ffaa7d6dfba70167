// Attention, wherever eager would pick its fused kernel on the CPU. What is too small for generated
// code is a library call inside the graph, and so is all of it on a target that generates no
// products.

#include "torch/ops/attention.h"

#include <ATen/ExpandUtils.h>
#include <ATen/OpMathType.h>

#include "ir/attention.h"
#include "ir/coins.h"
#include "torch/device/selection.h"
#include "torch/ops/families.h"
#include "torch/ops/products.h"

namespace weft::aten {
namespace {

constexpr int64_t kUsualKeys = 128;

bool fitsScores(const Tensor& mask, const Tensor& query, const Tensor& key) {
  return (mask.dim() == 2 || mask.dim() == 4) &&
         at::is_expandable_to(mask.sizes(),
                              {query.size(0), query.size(1), query.size(2), key.size(2)});
}

bool canBeAdded(const Tensor& mask, const Tensor& query) {
  return mask.dtype() == query.dtype() ||
         mask.scalar_type() == at::toOpMathType(query.scalar_type());
}

void requirePlainAttention(const Tensor& query, const Tensor& key, const Tensor& value,
                           double dropout, const Tensor& mask) {
  require(haveMatchingHeads(query, key, value) && query.element_size() > 1 && dropout == 0);
  require(!mask.defined() || (canBeAdded(mask, query) && fitsScores(mask, query, key)));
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
  return key.dim() == 4 && suitsTiles(query.scalar_type(),
                                      query.numel() * std::max<int64_t>(key.size(2), kUsualKeys));
}

Expr scaleOf(const Tensor& query, std::optional<double> scale) {
  const double usual = 1 / std::sqrt(static_cast<double>(query.size(3)));
  return convertedNumber(scale.value_or(usual), mathType(typeOf(query)));
}

/// The heads that some are copies of, each `times` in a row, as Transformers' `repeat_kv` makes
/// them.
std::optional<Expr> beforeRepeating(Expr heads, int64_t times) {
  auto [source, layout] = stridedOf(heads);
  layout.insert(2, times, layout.strides[1]);
  layout.sizes[1] /= times;
  layout.strides[1] *= times;
  const Strided inner = stridedOf(source);
  std::optional<Layout> both = compose(layout, inner.layout);
  if (!both || both->strides[2] != 0) return std::nullopt;
  both->sizes.erase(both->sizes.begin() + 2);
  both->strides.erase(both->strides.begin() + 2);
  return view(inner.source, *both, heads.type());
}

/// The keys and the values, with heads that both repeat shared instead.
std::pair<Expr, Expr> withoutRepeats(Expr key, Expr value) {
  const Strided found = stridedOf(key);
  for (const Layout& layout : {found.layout, stridedOf(found.source).layout}) {
    for (size_t d = 0; d < layout.rank(); ++d) {
      const int64_t times = layout.sizes[d];
      if (layout.strides[d] != 0 || times == 1 || key.size(1) % times != 0) continue;
      const std::optional<Expr> fewer_keys = beforeRepeating(key, times);
      const std::optional<Expr> fewer_values = beforeRepeating(value, times);
      if (fewer_keys && fewer_values) return {*fewer_keys, *fewer_values};
    }
  }
  return {key, value};
}

/// Gathers the operands of Attend or AttendBackward.
class AttentionBuilder {
 public:
  AttentionBuilder(const AttentionCall& call, Op op) {
    require(call.isPlain());
    const Expr query = read(call.query);
    std::pair keys{read(call.key), read(call.value)};
    if (op == Op::Attend) keys = withoutRepeats(keys.first, keys.second);
    shape = {
        .query = query.layout(), .is_causal = call.is_causal, .drops = call.dropout.has_value()};
    const bool is_thin = op == Op::Attend && shape.isThin();
    const DType math = mathType(query.type());
    shape.query = is_thin ? addInPlace(query.to(math)) : add(query);
    shape.key = is_thin ? addInPlace(keys.first) : add(keys.first);
    shape.value = is_thin ? addInPlace(keys.second) : add(keys.second);
    if (call.mask.defined()) addMask(call.mask, call.query, call.key);

    const Expr scale = scaleOf(call.query, call.scale);
    shape.scale_slot = static_cast<int64_t>(scale.graph().slot(scale.id()));
    if (!call.dropout) return;
    const auto& [rate, offset, seed] = *call.dropout;
    recorder().scalar(DType::I64, limitOfCoin(1 - rate));
    recorder().scalar(math, encodeNumber(math, 1 / (1 - rate)));
    operands.insert(operands.end(), {read(offset), read(seed)});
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

 private:
  Layout addInPlace(Expr heads) {
    Strided found = stridedOf(heads);
    if (found.layout.strides[3] != 1 && heads.size(3) > 1)
      found = {heads, Layout::rowMajor(heads.sizes())};
    operands.push_back(found.source);
    return std::move(found.layout);
  }

  void addMask(const Tensor& mask, const Tensor& query, const Tensor& key) {
    const Ints scores{query.size(0), query.size(1), query.size(2), key.size(2)};
    // What is broadcast stays so, but for the keys.
    Layout stored = read(mask).layout();
    for (size_t d = 0; d < stored.rank(); ++d) {
      if (stored.strides[d] == 0) stored.sizes[d] = 1;
    }
    stored.sizes.back() = key.size(2);
    if (mask.size(-1) == 1) stored.strides.back() = 0;
    const Expr rows = view(read(mask).source(), stored, typeOf(mask)).to(mathType(typeOf(query)));
    const Strided found = stridedOf(rows);
    const bool is_usable = found.layout.strides.back() == 1;
    operands.push_back(is_usable ? found.source : rows);
    shape.mask = (is_usable ? found.layout : Layout::rowMajor(rows.sizes())).expanded(scores);
  }
};

/// Fills a tensor that a shape rule has made, from a value over batch, positions and heads.
void writeHeads(const Tensor& tensor, Expr value) {
  write(tensor, value.permute(Ints{0, 2, 1, 3}));
}

Results tiledAttention(const Tensor& query, const Tensor& key, const Tensor& value, double dropout,
                       bool is_causal, const Tensor& mask, std::optional<double> scale) {
  Results results = attention(query, key, value, dropout, is_causal, mask);
  AttentionCall{query, key, value, mask, is_causal, scale}.record(results[0], results[1]);
  return results;
}

Results tiledAttentionBackward(const Tensor& grad, const Tensor& query, const Tensor& key,
                               const Tensor& value, const Tensor& output, const Tensor& log_sum,
                               double dropout, bool is_causal, const Tensor& mask,
                               std::optional<double> scale) {
  require(dropout == 0);
  return AttentionCall{query, key, value, mask, is_causal, scale}.recordBackward(grad, output,
                                                                                 log_sum);
}

}  // namespace

bool AttentionCall::isPlain(bool may_convert_mask) const {
  // Hidden scores are minus infinity before they are scaled.
  if (!haveMatchingHeads(query, key, value) || query.element_size() == 1 ||
      (is_causal && !(scale.value_or(1) > 0))) {
    return false;
  }
  return !mask.defined() ||
         (fitsScores(mask, query, key) &&
          (canBeAdded(mask, query) || (may_convert_mask && mask.scalar_type() == at::kBool)));
}

void AttentionCall::record(const Tensor& output, const Tensor& log_sums) const {
  const AttentionBuilder builder(*this, Op::Attend);
  const std::array<Expr, 2> results = attend(builder.operands, builder.shape);
  writeHeads(output, results[0]);
  write(log_sums, results[1]);
}

Results AttentionCall::recordBackward(const Tensor& grad, const Tensor& output,
                                      const Tensor& log_sums) const {
  Results results =
      attentionBackward(grad, query, key, value, output, log_sums, 0, is_causal, mask);
  require(output.sizes() == query.sizes() && log_sums.sizes() == query.sizes().slice(0, 3));
  AttentionBuilder builder(*this, Op::AttendBackward);
  const DType type = typeOf(query);
  const Expr dots = sum(readMath(grad, type) * readMath(output, type), dimBit(3));
  builder.shape.gradient = builder.add(read(grad));
  const Strided sums = stridedOf(readMath(log_sums, mathType(type)));
  builder.operands.push_back(withoutReshapes(view(sums.source, sums.layout, mathType(type))));
  builder.operands.push_back(dots);
  const std::array<Expr, 3> gradients = attendBackward(builder.operands, builder.shape);
  for (size_t i = 0; i < gradients.size(); ++i) writeHeads(results[i], gradients[i]);
  return results;
}

void addAttention(OperatorTable& table) {
  addAttentionChoice(table);
  addAttentionDropout(table);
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
