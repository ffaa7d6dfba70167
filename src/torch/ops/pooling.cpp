// Shape rules for the pooling operators that are not structured, so that they stay in the graph.

#include <ATen/native/Pool.h>

#include "torch/operator_table.h"

namespace weft::aten {
namespace {

template <int64_t Rank>
void requirePoolable(const Tensor& input) {
  require((input.dim() == Rank + 1 || input.dim() == Rank + 2) && input.numel() > 0 &&
          input.is_floating_point());
  // Eager reads an unbatched input in three dimensions as channels-last if it can.
  require(Rank != 3 || input.dim() == 5 || input.is_contiguous());
}

/// Unbatched input is never channels-last.
template <int64_t Rank>
at::MemoryFormat formatOf(const Tensor& input) {
  return input.dim() == Rank + 2 ? input.suggest_memory_format() : at::MemoryFormat::Contiguous;
}

/// A list of one number stands for three.
int64_t entry(const Ints& list, size_t axis) {
  require(list.size() == 1 || list.size() == 3);
  return list[list.size() == 1 ? 0 : axis];
}

Ints maxPool3dSizes(const Tensor& input, const Ints& window, const Ints& stride,
                    const Ints& padding, const Ints& dilation, bool ceil_mode) {
  requirePoolable<3>(input);
  Ints sizes = input.sizes().vec();
  for (size_t axis = 0; axis < 3; ++axis) {
    const int64_t width = entry(window, axis);
    const int64_t step = entry(stride.empty() ? window : stride, axis);
    const int64_t margin = entry(padding, axis);
    require(width > 0 && step > 0 && entry(dilation, axis) > 0 && margin >= 0 &&
            margin <= width / 2);
    int64_t& size = sizes[sizes.size() - 3 + axis];
    size = at::native::pooling_output_shape(size, width, margin, step, entry(dilation, axis),
                                            ceil_mode);
    require(size > 0);
  }
  return sizes;
}

Results maxPool3d(const Tensor& input, const Ints& window, const Ints& stride, const Ints& padding,
                  const Ints& dilation, bool ceil_mode) {
  const Ints sizes = maxPool3dSizes(input, window, stride, padding, dilation, ceil_mode);
  const Tensor values = resultOf(sizes, input, formatOf<3>(input));
  return {values, makeTensor(sizes, values.strides(), at::kLong)};
}

Tensor maxPool3dBackward(const Tensor& grad, const Tensor& input, const Ints& window,
                         const Ints& stride, const Ints& padding, const Ints& dilation,
                         bool ceil_mode, const Tensor& indices) {
  require(
      grad.sizes().equals(maxPool3dSizes(input, window, stride, padding, dilation, ceil_mode)) &&
      indices.sizes() == grad.sizes() && grad.dtype() == input.dtype());
  return resultOf(input.sizes(), input, formatOf<3>(input));
}

/// The three-dimensional kernels only write contiguous results.
template <int64_t Rank>
at::MemoryFormat adaptiveFormatOf(const Tensor& input) {
  return Rank == 2 ? formatOf<Rank>(input) : at::MemoryFormat::Contiguous;
}

template <int64_t Rank>
Tensor adaptiveAverage(const Tensor& input, const Ints& output) {
  requirePoolable<Rank>(input);
  require(output.size() == Rank &&
          std::ranges::all_of(output, [](int64_t size) { return size > 0; }));
  Ints sizes = input.sizes().vec();
  std::ranges::copy(output, sizes.end() - Rank);
  return resultOf(sizes, input, adaptiveFormatOf<Rank>(input));
}

template <int64_t Rank>
Tensor adaptiveAverageBackward(const Tensor& grad, const Tensor& input) {
  requirePoolable<Rank>(input);
  require(grad.dim() == input.dim() && grad.numel() > 0 && grad.dtype() == input.dtype());
  return resultOf(input.sizes(), input, adaptiveFormatOf<Rank>(input));
}

}  // namespace

void addPooling(OperatorTable& table) {
  table.shapeRule("max_pool3d_with_indices", maxPool3d);
  table.shapeRule("max_pool3d_with_indices_backward", maxPool3dBackward);
  table.shapeRule("_adaptive_avg_pool2d", adaptiveAverage<2>);
  table.shapeRule("_adaptive_avg_pool3d", adaptiveAverage<3>);
  table.shapeRule("_adaptive_avg_pool2d_backward", adaptiveAverageBackward<2>);
  table.shapeRule("_adaptive_avg_pool3d_backward", adaptiveAverageBackward<3>);
}

}  // namespace weft::aten
