// Attention with dropout, as the operator that PyTorch leaves to outside devices. It draws just
// what the unfused path would, and so the choice between them changes only time and memory.

#include <ATen/TensorOperators.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/_safe_softmax.h>
#include <ATen/ops/_scaled_dot_product_fused_attention_overrideable_backward.h>

#include "ir/coins.h"
#include "torch/device/generator.h"
#include "torch/device/selection.h"
#include "torch/ops/attention.h"

namespace weft::aten {
namespace {

constexpr const char* kWithDropout = "aten::_scaled_dot_product_fused_attention_overrideable";
constexpr const char* kWithDropoutBackward =
    "aten::_scaled_dot_product_fused_attention_overrideable_backward";
/// With fewer scores in a head, holding them costs less than drawing twice.
constexpr int64_t kMinFusedScores = 4096;

using Gradients = std::tuple<Tensor, Tensor, Tensor, Tensor>;

Ints sizesOfScores(const AttentionCall& call) {
  return {call.query.size(0), call.query.size(1), call.query.size(2), call.key.size(2)};
}

bool canDrop(const AttentionCall& call, double rate, bool may_convert_mask = false) {
  return capabilities().generates_products && rate >= 0 && rate < 1 &&
         call.isPlain(may_convert_mask) && isOnDevice(call.query) && isOnDevice(call.key) &&
         isOnDevice(call.value) && (!call.mask.defined() || isOnDevice(call.mask));
}

void checkDropout(bool is_valid) {
  TORCH_CHECK(is_valid,
              "weft's fused attention with dropout does not take these arguments. Call "
              "torch.nn.functional.scaled_dot_product_attention, which chooses a path that does.");
}

std::tuple<Tensor, Tensor, Tensor, Tensor, c10::SymInt, c10::SymInt, Tensor, Tensor, Tensor>
attendWithDropout(const Tensor& query, const Tensor& key, const Tensor& value,
                  const std::optional<Tensor>& bias, double rate, bool is_causal, bool returns_mask,
                  std::optional<double> scale) {
  const Tensor mask = bias.value_or(Tensor());
  AttentionCall call{query, key, value, mask, is_causal, scale};
  checkDropout(canDrop(call, rate) && !returns_mask);
  const Ints scores = sizesOfScores(call);
  const Ints rows(scores.begin(), scores.end() - 1);
  const Tensor log_sums =
      makeTensor(rows, rowMajorStrides(rows), scalarType(mathType(typeOf(query))));
  const Tensor output = recordAs(kWithDropout, [&] {
    const auto [offset, seed] =
        recorder().draws(takeDraws(std::nullopt, product(scores)), product(scores));
    call.dropout = {rate, tensorOf(offset.to(DType::I64)), tensorOf(seed.to(DType::I64))};
    Tensor made = resultOf(query.sizes(), query);
    call.record(made, log_sums);
    return made;
  });
  return {output,    log_sums,  Tensor(),           Tensor(),
          scores[2], scores[3], call.dropout->seed, call.dropout->offset,
          Tensor()};
}

/// The gradients from ordinary operators, which hold all the scores but have derivatives.
Results differentiableGradients(const AttentionCall& call, const Tensor& grad) {
  const Ints sizes = sizesOfScores(call);
  const DType math = mathType(typeOf(call.query));
  const Tensor kept = recordAs(kWithDropoutBackward, [&] {
    const auto& [rate, offset, seed] = *call.dropout;
    const Expr counter = (iota(recorder().graph(), sizes) + read(offset)).to(DType::U64);
    const Expr bits = pointwise(Op::RandomBits, {counter, read(seed).to(DType::U64)});
    return tensorOf(comesUp(bits, number(limitOfCoin(1 - rate), DType::I64)).to(math) *
                    convertedNumber(1 / (1 - rate), math));
  });
  const int64_t sharing = call.query.size(1) / call.key.size(1);
  const auto widened = [&](const Tensor& heads) { return heads.to(scalarType(math)); };
  const Tensor query = widened(call.query);
  const Tensor key = widened(call.key).repeat_interleave(sharing, 1);
  const Tensor value = widened(call.value).repeat_interleave(sharing, 1);
  const double scale = call.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(3))));

  Tensor scores = query.matmul(key.mT()) * scale;
  if (call.mask.defined()) scores = scores + call.mask;
  if (call.is_causal) {
    const Tensor all = scores.new_ones({sizes[2], sizes[3]}, at::kBool);
    scores = scores.masked_fill(all.triu(1), -std::numeric_limits<double>::infinity());
  }
  const Tensor probability = at::_safe_softmax(scores, -1);
  const Tensor terms = widened(grad).matmul(value.mT()) * kept * probability;
  const Tensor score_grad = (terms - probability * terms.sum(-1, true)) * scale;
  const auto shared = [&](const Tensor& each) {
    return each.unflatten(1, {-1, sharing}).sum(2).to(grad.scalar_type());
  };
  return {score_grad.matmul(key).to(grad.scalar_type()), shared(score_grad.mT().matmul(query)),
          shared((probability * kept).mT().matmul(widened(grad)))};
}

template <bool IsAboveAutograd>
Gradients attendWithDropoutBackward(const Tensor& grad, const Tensor& query, const Tensor& key,
                                    const Tensor& value, const Tensor& mask,
                                    std::array<bool, 4> wanted, const Tensor& output,
                                    const Tensor& log_sums, const Tensor& query_starts,
                                    const Tensor& key_starts, c10::SymInt queries, c10::SymInt keys,
                                    double rate, bool is_causal, const Tensor& seed,
                                    const Tensor& offset, std::optional<double> scale) {
  if (IsAboveAutograd && !at::GradMode::is_enabled()) {
    const at::AutoDispatchBelowADInplaceOrView below;
    return at::_scaled_dot_product_fused_attention_overrideable_backward_symint(
        grad, query, key, value, mask, wanted, output, log_sums, query_starts, key_starts,
        std::move(queries), std::move(keys), rate, is_causal, seed, offset, scale);
  }
  const AttentionCall call{query, key, value, mask, is_causal, scale, {{rate, offset, seed}}};
  const auto matches = [](const Tensor& tensor, at::IntArrayRef sizes, at::ScalarType type) {
    return tensor.defined() && isOnDevice(tensor) && tensor.sizes() == sizes &&
           tensor.scalar_type() == type;
  };
  checkDropout(canDrop(call, rate) && !wanted[3] && matches(offset, {}, at::kLong) &&
               matches(seed, {}, at::kLong) && matches(grad, query.sizes(), query.scalar_type()) &&
               matches(output, query.sizes(), query.scalar_type()) &&
               matches(log_sums, query.sizes().slice(0, 3), scalarType(mathType(typeOf(query)))));
  Results results;
  if (IsAboveAutograd) {
    results = differentiableGradients(call, grad);
  } else {
    recordAs(kWithDropoutBackward, [&] {
      results = call.recordBackward(grad, output, log_sums);
      return results[0];
    });
  }
  return {results[0], results[1], results[2], Tensor()};
}

}  // namespace

bool fusesDropout(const AttentionCall& call, double rate) {
  // Subclasses, transforms and forward-mode derivatives have rules only for the unfused path.
  const auto isOrdinary = [](const Tensor& tensor) {
    return !tensor.defined() ||
           (tensor.layout() == at::kStrided && !tensor.is_nested() &&
            !at::isTensorSubclassLike(tensor) && !tensor._fw_grad(0).defined() &&
            tensor.sym_numel().maybe_as_int().has_value());
  };
  return std::ranges::all_of(std::array{call.query, call.key, call.value, call.mask}, isOrdinary) &&
         !(call.mask.defined() && (call.is_causal || call.mask.requires_grad())) &&
         canDrop(call, rate, /*may_convert_mask=*/true) &&
         call.query.size(2) * call.key.size(2) >= kMinFusedScores;
}

void addAttentionDropout(OperatorTable& table) {
  table.library().impl(kWithDropout, TORCH_FN(attendWithDropout));
  table.library().impl(kWithDropoutBackward, TORCH_FN(attendWithDropoutBackward<false>));
  makeLibrary("aten", c10::DispatchKey::AutogradPrivateUse1)
      .impl(kWithDropoutBackward, TORCH_FN(attendWithDropoutBackward<true>));
}

}  // namespace weft::aten
