// Matrix products and convolutions are library calls inside the graph. The products are structured
// operators, and so bring their own shape rules. A product with one row or one column reads each
// weight once, so it is only a reduction, and fuses as one.

#include <ATen/ExpandUtils.h>
#include <ATen/native/ConvUtils.h>

#include "torch/mirror.h"
#include "torch/operator_table.h"

namespace weft::aten {
namespace {

/// A matrix that would be walked across its memory order is faster in the library.
template <size_t Left>
bool isThin(Arguments arguments) {
  const Tensor& left = arguments[Left].toTensor();
  const Tensor& right = arguments[Left + 1].toTensor();
  if (left.dim() != 2 || right.dim() != 2) return false;
  return (left.size(0) == 1 && right.stride(0) == 1) || (right.size(1) == 1 && left.stride(1) == 1);
}

/// The product of a matrix and a vector, as a matrix.
Expr thinProduct(const Tensor& left, const Tensor& right) {
  const DType type = floatTypeOf(left);
  require(left.size(1) == right.size(0));
  const Ints sizes{left.size(0), left.size(1), right.size(1)};
  const Expr terms =
      readMath(left, type).reshape(Ints{sizes[0], sizes[1], 1}) * readMath(right, type);
  return sum(terms, dimBit(1)).reshape(Ints{sizes[0], sizes[2]});
}

Tensor multiplyThin(const Tensor& left, const Tensor& right) {
  return tensorOf(thinProduct(left, right).to(typeOf(left)));
}

Tensor addThinProduct(const Tensor& self, const Tensor& left, const Tensor& right,
                      const Scalar& beta, const Scalar& alpha) {
  const Expr product = thinProduct(left, right);
  require(at::is_expandable_to(self.sizes(), product.sizes()));
  // A zero weight hides NaN and infinities.
  const auto weighted = [](Expr term, const Scalar& value) {
    const Expr weight = number(value, term.type());
    return where(equal(weight, 0), 0, term * weight);
  };
  const Expr scaled = weighted(product, alpha);
  const Expr addend = weighted(readMath(self, typeOf(left)), beta);
  return tensorOf((scaled + addend).to(typeOf(left)));
}

struct Convolution {
  Ints stride;
  Ints padding;
  Ints dilation;
  bool transposed;
  Ints output_padding;
  int64_t groups;

  /// Runs eager's argument checks, and returns the layout that its choice of kernel produces.
  at::MemoryFormat format(const Tensor& input, const Tensor& weight, const Tensor& bias) {
    require(isOnDevice(input) && isOnDevice(weight) && input.numel() > 0 && weight.numel() > 0 &&
            weight.dim() >= 3 && weight.dim() <= 5 && input.is_floating_point() &&
            input.dtype() == weight.dtype() && (!bias.defined() || bias.dtype() == input.dtype()) &&
            groups > 0);
    for (Ints* list : {&stride, &padding, &dilation, &output_padding}) {
      if (list->size() == 1) list->resize(weight.dim() - 2, list->front());
      require(std::ssize(*list) == weight.dim() - 2);
    }
    // In one dimension, eager would copy the input to make it contiguous.
    const Tensor host_input =
        hostTensor(weight.dim() == 3 ? resultOf(input.sizes(), input) : input);
    const Tensor host_weight = hostTensor(weight);
    const auto symbolic = c10::fromIntArrayRefSlow;
    const at::native::ConvBackend backend = at::native::select_conv_backend(
        host_input, host_weight, bias.defined() ? std::optional(hostTensor(bias)) : std::nullopt,
        symbolic(stride), symbolic(padding), symbolic(dilation), transposed,
        symbolic(output_padding), groups, std::nullopt);
    if (weight.dim() == 3) return at::MemoryFormat::Contiguous;
    return at::native::_determine_backend_memory_format(host_input, host_weight, backend);
  }

  Ints outputSizes(const Tensor& input, const Tensor& weight) const {
    Ints sizes = transposed ? at::native::conv_input_size(input.sizes(), weight.sizes(), padding,
                                                          output_padding, stride, dilation, groups)
                            : at::native::conv_output_size(input.sizes(), weight.sizes(), padding,
                                                           stride, dilation);
    require(std::ranges::all_of(sizes, [](int64_t size) { return size > 0; }));
    for (size_t d = 0; transposed && d < stride.size(); ++d) require(output_padding[d] < stride[d]);
    return sizes;
  }
};

Tensor convolution(const Tensor& input, const Tensor& weight, const Tensor& bias,
                   const Ints& stride, const Ints& padding, const Ints& dilation, bool transposed,
                   const Ints& output_padding, int64_t groups) {
  Convolution conv{stride, padding, dilation, transposed, output_padding, groups};
  const at::MemoryFormat format = conv.format(input, weight, bias);
  return resultOf(conv.outputSizes(input, weight), input, format);
}

Results convolutionBackward(const Tensor& grad, const Tensor& input, const Tensor& weight,
                            const Ints& /*bias_sizes*/, const Ints& stride, const Ints& padding,
                            const Ints& dilation, bool transposed, const Ints& output_padding,
                            int64_t groups, std::array<bool, 3> wanted) {
  Convolution conv{stride, padding, dilation, transposed, output_padding, groups};
  const at::MemoryFormat format = conv.format(input, weight, Tensor());
  require(grad.sizes().equals(conv.outputSizes(input, weight)) && grad.dtype() == input.dtype());
  return {wanted[0] ? resultOf(input.sizes(), input, format) : Tensor(),
          wanted[1] ? resultOf(weight.sizes(), weight, format) : Tensor(),
          wanted[2] ? resultOf({grad.size(1)}, weight) : Tensor()};
}

}  // namespace

void addContractions(OperatorTable& table) {
  table.lowerIf("mm", isThin<0>, multiplyThin);
  table.lowerIf("addmm", isThin<1>, addThinProduct);
  table.shapeRule("convolution", convolution);
  table.shapeRule("convolution_backward", convolutionBackward);
  table.cannotFailOnFloats(
      {"mm", "addmm", "bmm", "baddbmm", "addmv", "convolution", "convolution_backward"});
}

}  // namespace weft::aten
