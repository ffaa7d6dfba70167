#include <ATen/ops/native_layer_norm.h>
#include <ATen/ops/native_layer_norm_backward.h>

#include "torch/nested/parts.h"
#include "torch/nested/registration.h"
#include "torch/nested/sequences.h"
#include "torch/ops/copies.h"
#include "torch/ops/families.h"

namespace weft::aten {
namespace {

/// The elements, with the trailing dimensions that every component must have.
Tensor normalizedRows(const Tensor& nested, const Ints& shape) {
  require(nested.is_nested() && nested.numel() > 0 && nested.dim() > std::ssize(shape));
  const auto sizes = sizeTableOf(nested).accessor<int64_t, 2>();
  const int64_t first = sizes.size(1) - std::ssize(shape);
  for (int64_t i = 0; i < sizes.size(0); ++i) {
    for (int64_t d = first; d < sizes.size(1); ++d) require(sizes[i][d] == shape[d - first]);
  }
  Ints rows = shape;
  rows.insert(rows.begin(), -1);
  return elementsOf(nested.contiguous()).view(rows);
}

Results nestedLayerNorm(const Tensor& input, const Ints& shape, const Tensor& weight,
                        const Tensor& bias, double epsilon) {
  const auto [output, mean, inverse_deviation] =
      at::native_layer_norm(normalizedRows(input, shape), shape, weight, bias, epsilon);
  return {nestedOf(output, sizeTableOf(input)), mean.flatten(), inverse_deviation.flatten()};
}

Results nestedLayerNormBackward(const Tensor& grad, const Tensor& input, const Ints& shape,
                                const Tensor& mean, const Tensor& inverse_deviation,
                                const Tensor& weight, const Tensor& bias,
                                std::array<bool, 3> wanted) {
  Ints column(shape.size() + 1, 1);
  column[0] = -1;
  const auto [to_input, to_weight, to_bias] = at::native_layer_norm_backward(
      normalizedRows(grad, shape), normalizedRows(input, shape), shape, mean.view(column),
      inverse_deviation.view(column), weight, bias, wanted);
  return {wanted[0] ? nestedOf(to_input, sizeTableOf(input)) : Tensor(), to_weight, to_bias};
}

/// Eager sums over the last dimension only, and keeps it.
Tensor nestedSum(const Tensor& self, const Ints& dims, bool keeps_dims,
                 std::optional<at::ScalarType> type) {
  require(self.numel() > 0 && self.is_floating_point() && keeps_dims && !type && dims.size() == 1 &&
          self.dim() > 1 && (dims[0] == -1 || dims[0] == self.dim() - 1));
  std::vector<Tensor> components = self.unbind();
  for (Tensor& component : components) component = component.sum(-1, true);
  return nestedOf(components);
}

Tensor nestedSumBackward(const Tensor& grad, const Tensor& self) {
  require(grad.is_nested() && self.numel() > 0 && grad.size(0) == self.size(0));
  std::vector<Tensor> components = grad.unbind();
  const std::vector<Tensor> inputs = self.unbind();
  for (size_t i = 0; i < inputs.size(); ++i) components[i] = components[i].expand_as(inputs[i]);
  return nestedOf(components);
}

/// PyTorch's pads both factors, and then waits for the count of a mask.
Tensor nestedProduct(const Tensor& left, const Tensor& right) {
  require(left.is_nested() && right.is_nested() && left.dim() >= 3 && left.dim() == right.dim() &&
          left.size(0) == right.size(0) && left.size(0) > 0);
  std::vector<Tensor> components = left.unbind();
  const std::vector<Tensor> factors = right.unbind();
  const auto batch = [](const Tensor& t) { return t.sizes().slice(0, t.dim() - 2); };
  for (size_t i = 0; i < factors.size(); ++i) {
    require(batch(components[i]) == batch(factors[i]) &&
            components[i].size(-1) == factors[i].size(-2));
    components[i] = components[i].matmul(factors[i]);
  }
  return nestedOf(components);
}

Tensor toPadded(const Tensor& self, double fill, const Ints& sizes) {
  require(self.is_floating_point());
  const Sequences sequences(self);
  const Tensor rows = sequences.rowsOfNested(self);
  const int64_t length = sizes.size() > 1 ? sizes[1] : sequences.longest();
  require(length >= sequences.longest());
  const Tensor padded = sequences.padded(rows, length);
  require(sizes.empty() || padded.sizes().equals(sizes));
  Ints places(padded.dim(), 1);
  std::copy_n(padded.sizes().begin(), 2, places.begin());
  return padded.masked_fill(sequences.padding(length).view(places), fill);
}

Tensor fromPadded(const Tensor& padded, const Tensor& size_table, bool moves_heads) {
  require(!moves_heads && size_table.is_cpu() && size_table.dim() == 2 &&
          size_table.scalar_type() == at::kLong && padded.dim() == size_table.size(1) + 1 &&
          padded.size(0) == size_table.size(0) && padded.size(0) > 0);
  const auto sizes = size_table.accessor<int64_t, 2>();
  std::vector<Tensor> components = padded.unbind();
  for (int64_t i = 0; i < sizes.size(0); ++i) {
    for (int64_t d = 0; d < sizes.size(1); ++d)
      components[i] = components[i].narrow(d, 0, sizes[i][d]);
  }
  return nestedOf(components);
}

void checkPaddingMask(const Tensor& padded, const Tensor& mask) {
  TORCH_CHECK(mask.scalar_type() == at::kBool && padded.dim() == 3 &&
                  mask.sizes() == padded.sizes().slice(0, 2),
              "a padded batch of size (N, L, D) needs a mask of bools of size (N, L), but got ",
              padded.sizes(), " and a ", mask.scalar_type(), " mask of size ", mask.sizes());
}

/// Whether no row of the mask has a gap.
bool isLeftAligned(const Tensor& padded, const Tensor& mask) {
  checkPaddingMask(padded, mask);
  const Tensor gaps = mask.slice(1, 1).gt(mask.slice(1, 0, -1)).sum();
  return readSizes(gaps, "aten::_nested_tensor_from_mask_left_aligned")[0] == 0;
}

Tensor fromMask(const Tensor& padded, const Tensor& mask, bool checks_mask) {
  checkPaddingMask(padded, mask);
  require(padded.numel() > 0 && isOnDevice(padded) && isOnDevice(mask));
  TORCH_CHECK(!checks_mask || isLeftAligned(padded, mask),
              "Mask must be left-aligned without gaps");
  const Sequences sequences(readSizes(mask.sum(1), "aten::_nested_tensor_from_mask"));
  return sequences.nested(sequences.rowsOfPadded(padded));
}

}  // namespace

void addNestedCompositions(OperatorTable& table) {
  table.compose("native_layer_norm", nestedLayerNorm);
  table.compose("native_layer_norm_backward", nestedLayerNormBackward);
  table.compose("sum.dim_IntList", nestedSum);
  table.compose("_nested_sum_backward", nestedSumBackward);
  table.compose("matmul", nestedProduct);
  table.compose("to_padded_tensor", toPadded);
  addTransformerLayers(table);
}

void addNestedFactories(OperatorTable& table) {
  table.compose("_nested_from_padded", fromPadded);
  table.compose("_nested_tensor_from_mask", fromMask);
  table.library().impl("_nested_tensor_from_mask_left_aligned", TORCH_FN(isLeftAligned));
}

}  // namespace weft::aten
