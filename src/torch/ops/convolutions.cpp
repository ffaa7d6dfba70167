// Convolutions are computed with the channels last, whatever the strides that the program sees.
// What generated code does not take is a library call inside the graph.

#include <ATen/TracerMode.h>
#include <ATen/native/ConvUtils.h>
#include <ATen/ops/convolution.h>
#include <ATen/ops/convolution_backward.h>
#include <ATen/ops/convolution_native.h>

#include "ir/convolution.h"
#include "torch/device/selection.h"
#include "torch/library/mirror.h"
#include "torch/ops/products.h"

namespace weft::aten {
namespace {

/// A convolution needs this many times the work of a matrix product to repay its change of layout.
constexpr int64_t kSetUpFactor = 8;
/// A contraction for each phase of a strided gradient would not be repaid beyond this.
constexpr int64_t kMaxPhases = 64;
constexpr double kMaxPaddingFactor = 64;

struct ConvolutionOptions {
  Ints stride;
  Ints padding;
  Ints dilation;
  bool transposed;
  Ints output_padding;
  int64_t groups;

  /// Runs eager's argument checks, and returns whether its choice of kernel puts the channels last.
  bool check(const Tensor& input, const Tensor& weight, const Tensor& bias) {
    require(isOnDevice(input) && isOnDevice(weight) && input.numel() > 0 && weight.numel() > 0 &&
            weight.dim() >= 3 && weight.dim() <= 5 && input.is_floating_point() &&
            input.dtype() == weight.dtype() && (!bias.defined() || bias.dtype() == input.dtype()) &&
            groups > 0);
    for (Ints* list : {&stride, &padding, &dilation, &output_padding}) {
      if (list->size() == 1) list->resize(weight.dim() - 2, list->front());
      require(std::ssize(*list) == weight.dim() - 2);
    }
    require(std::ranges::min(dilation) > 0);
    // In one dimension, eager makes the input contiguous, and then adds a second.
    const bool is_line = weight.dim() == 3;
    const Tensor host_input =
        hostTensor(is_line && !input.is_contiguous() ? resultOf(input.sizes(), input) : input);
    const Tensor host_weight = hostTensor(weight);
    const auto symbolic = c10::fromIntArrayRefSlow;
    const at::native::ConvBackend backend = at::native::select_conv_backend(
        host_input, host_weight, bias.defined() ? std::optional(hostTensor(bias)) : std::nullopt,
        symbolic(stride), symbolic(padding), symbolic(dilation), transposed,
        symbolic(output_padding), groups, std::nullopt);
    const auto planar = [&](const Tensor& tensor) {
      return is_line ? tensor.unsqueeze(2) : tensor;
    };
    return at::native::_determine_backend_memory_format(planar(host_input), planar(host_weight),
                                                        backend) != at::MemoryFormat::Contiguous;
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

  /// The plain convolution that this one is, or is the transpose of. Declines what is left to the
  /// library; `spreads` says whether its input's gradient will be asked for.
  Convolution plain(const Tensor& input, const Tensor& weight, bool spreads) const {
    Ints large = input.sizes().vec();
    Ints small = outputSizes(input, weight);
    if (transposed) std::swap(large, small);
    require(suitsTiles(input.scalar_type(), product(small) * (weight.numel() / weight.size(0)),
                       kSetUpFactor));
    const bool is_whole = capabilities().compiles_whole_graphs;
    spreads &= !is_whole;
    require(!spreads || product(stride) <= kMaxPhases);
    auto padded = static_cast<double>(product(large));
    Convolution result{.groups = groups,
                       .filter_sizes = weight.sizes().vec(),
                       .factor_type = capabilities().factor_type(typeOf(input), typeOf(input)),
                       .is_whole = is_whole};
    for (size_t d = 0; d < stride.size(); ++d) {
      require(transposed || output_padding[d] == 0);
      require(!spreads || stride[d] == 1 || dilation[d] == 1);
      padded *= 1 + (2 * static_cast<double>(padding[d]) / static_cast<double>(large[d + 2]));
      result.slides.push_back(
          {small[d + 2], weight.sizes()[d + 2], -padding[d], stride[d], dilation[d]});
    }
    // Padding may be put in memory.
    require(padded <= kMaxPaddingFactor * static_cast<double>(product(large) + product(small)));
    std::rotate(large.begin() + 1, large.begin() + 2, large.end());
    result.input_sizes = std::move(large);
    return result;
  }
};

/// A tensor with no value yet.
Tensor imageLike(at::IntArrayRef sizes, const Tensor& like, bool channels_last) {
  Ints stored = sizes.vec();
  if (channels_last) std::rotate(stored.begin() + 1, stored.begin() + 2, stored.end());
  Ints strides = rowMajorStrides(stored);
  if (channels_last) std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  return makeTensor(sizes, strides, like.scalar_type());
}

Expr imageOf(const Tensor& tensor) { return channelsLast(read(tensor)); }

/// As `imageOf`, but leaves out the zeros that have just been put around it, as for uneven or
/// causal padding. The slides then reach past its edges, and nothing is copied.
Expr imageWithin(const Tensor& tensor, std::span<Slide> slides) {
  const Expr whole = read(tensor);
  Graph& graph = whole.graph();
  const auto [source, layout] = stridedOf(whole);
  if (source.op() != Op::Pad || graph.precedesPartialWrite(source.id()) ||
      !source.hasSizes(layout.sizes) || !layout.isContiguous()) {
    return channelsLast(whole);
  }
  const Expr inside(graph, graph.operands(source.id())[0]);
  const NodeId outside = graph.operands(source.id())[1];
  if (graph[outside].op != Op::Scalar || recorder().trace().scalars[graph.slot(outside)] != 0 ||
      inside.size(0) != source.size(0) || inside.size(1) != source.size(1)) {
    return channelsLast(whole);
  }
  for (size_t d = 0; d < slides.size(); ++d)
    slides[d].start -= graph.attributes(source.id())[d + 2];
  return channelsLast(inside);
}

template <bool Generated>
Tensor convolution(const Tensor& input, const Tensor& weight, const Tensor& bias,
                   const Ints& stride, const Ints& padding, const Ints& dilation, bool transposed,
                   const Ints& output_padding, int64_t groups) {
  ConvolutionOptions options{stride, padding, dilation, transposed, output_padding, groups};
  const bool channels_last = options.check(input, weight, bias);
  Tensor output = imageLike(options.outputSizes(input, weight), input, channels_last);
  if (!Generated) return output;

  Convolution plain = options.plain(input, weight, transposed);
  // The filter's gradient would need the padded input in memory anyway.
  const bool is_saved = weight.requires_grad() && at::GradMode::is_enabled();
  const Expr image =
      transposed || plain.is_whole || is_saved ? imageOf(input) : imageWithin(input, plain.slides);
  Expr result =
      transposed ? plain.inputGradient(image, read(weight)) : plain.output(image, read(weight));
  if (bias.defined()) result = result + readMath(bias, typeOf(input));
  return write(output, channelsFirst(result.to(typeOf(input))));
}

/// Whether strides would leave the spreading of BF16 to the library, which is not to be trusted
/// with it: see `suitsTiles`. The padding and the dilation follow the stride.
bool spreadsAsFloats(Arguments arguments, size_t stride) {
  if (arguments[0].toTensor().scalar_type() != at::kBFloat16 ||
      arguments[1].toTensor().scalar_type() != at::kBFloat16 ||
      !capabilities().generates_products || capabilities().compiles_whole_graphs) {
    return false;
  }
  const auto productAt = [&](size_t position) {
    double all = 1;
    for (const c10::IValue& each : arguments[position].toListRef())
      all *= each.isInt() ? static_cast<double>(each.toInt()) : 1;
    return all;
  };
  return productAt(stride) > (productAt(stride + 2) > 1 ? 1 : kMaxPhases);
}

bool isComposedConvolution(Arguments arguments) {
  return at::tracer::impl::is_dispatch_enabled() ||
         (arguments[6].toBool() && spreadsAsFloats(arguments, 3)) ||
         (!capabilities().generates_products && arguments[2].isTensor() &&
          arguments[2].toTensor().defined());
}

Tensor composedConvolution(const Tensor& input, const Tensor& weight, const Tensor& bias,
                           const Ints& stride, const Ints& padding, const Ints& dilation,
                           bool transposed, const Ints& output_padding, int64_t groups) {
  // `torch.jit.trace` records no `convolution`, but the `_convolution` that PyTorch's kernel calls.
  if (at::tracer::impl::is_dispatch_enabled()) {
    return at::native::convolution(input, weight, bias, stride, padding, dilation, transposed,
                                   output_padding, groups);
  }
  ConvolutionOptions options{stride, padding, dilation, transposed, output_padding, groups};
  if (capabilities().generates_products) {
    options.check(input, weight, bias);
    return at::convolution(input.to(at::kFloat), weight.to(at::kFloat),
                           bias.defined() ? bias.to(at::kFloat) : bias, stride, padding, dilation,
                           transposed, output_padding, groups)
        .to(at::kBFloat16);
  }
  // The library adds a bias in a pass of its own. Here that fuses with what follows.
  require(isOnDevice(bias));
  options.check(input, weight, bias);
  Ints channels(weight.dim() - 1, 1);
  channels[0] = -1;
  return at::convolution(input, weight, std::nullopt, stride, padding, dilation, transposed,
                         output_padding, groups)
      .add_(bias.view(channels));
}

template <bool Generated>
Results convolutionBackward(const Tensor& grad, const Tensor& input, const Tensor& weight,
                            const Ints& /*bias_sizes*/, const Ints& stride, const Ints& padding,
                            const Ints& dilation, bool transposed, const Ints& output_padding,
                            int64_t groups, std::array<bool, 3> wanted) {
  ConvolutionOptions options{stride, padding, dilation, transposed, output_padding, groups};
  const bool channels_last = options.check(input, weight, Tensor());
  require(grad.sizes().equals(options.outputSizes(input, weight)) && grad.dtype() == input.dtype());
  Results results{wanted[0] ? imageLike(input.sizes(), input, channels_last) : Tensor(),
                  wanted[1] ? imageLike(weight.sizes(), weight, channels_last) : Tensor(),
                  wanted[2] ? resultOf({grad.size(1)}, weight) : Tensor()};
  if (!Generated) return results;

  const Convolution plain = options.plain(input, weight, wanted[0] && !transposed);
  const DType type = typeOf(input);
  const Expr g = imageOf(grad);
  // The small results come first, so that the input can be freed before its gradient is made.
  if (wanted[2]) {
    write(results[2],
          sum(g.to(mathType(type)), dimBit(g.rank() - 1) - 1).reshape(Ints{grad.size(1)}));
  }
  if (wanted[1]) {
    const Expr x = imageOf(input);
    const Expr filter = transposed ? plain.filterGradient(x, g) : plain.filterGradient(g, x);
    write(results[1], filter);
  }
  if (wanted[0]) {
    const Expr image =
        transposed ? plain.output(g, read(weight)) : plain.inputGradient(g, read(weight));
    write(results[0], channelsFirst(image.to(type)));
  }
  return results;
}

bool isComposedBackward(Arguments arguments) {
  return spreadsAsFloats(arguments, 4) && !arguments[7].toBool() &&
         arguments[10].toListRef()[0].toBool();
}

Results composedBackward(const Tensor& grad, const Tensor& input, const Tensor& weight,
                         const Ints& bias_sizes, const Ints& stride, const Ints& padding,
                         const Ints& dilation, bool transposed, const Ints& output_padding,
                         int64_t groups, std::array<bool, 3> wanted) {
  require(weight.dtype() == input.dtype());
  const auto [of_input, of_weight, of_bias] = at::convolution_backward(
      grad.to(at::kFloat), input.to(at::kFloat), weight.to(at::kFloat), at::IntArrayRef(bias_sizes),
      stride, padding, dilation, transposed, output_padding, groups, wanted);
  const auto narrow = [](const Tensor& t) { return t.defined() ? t.to(at::kBFloat16) : t; };
  return {narrow(of_input), narrow(of_weight), narrow(of_bias)};
}

/// Roughly, the filter meets each position of the input that a stride does not skip.
void beforeConvolution(Arguments arguments) {
  const Tensor& input = arguments[0].toTensor();
  if (input.dim() < 3 || input.numel() == 0) return;
  int64_t positions = input.numel() / input.size(1);
  for (const c10::IValue& step : arguments[3].toListRef()) {
    if (step.isInt() && step.toInt() > 0) positions /= step.toInt();
  }
  noteProduct(positions, arguments[1].toTensor());
}

/// What traced programs call. Its other arguments are cuDNN's settings.
Tensor scriptedConvolution(const Tensor& input, const Tensor& weight, const Tensor& bias,
                           const Ints& stride, const Ints& padding, const Ints& dilation,
                           bool transposed, const Ints& output_padding, int64_t groups) {
  // A thread can inherit the tracer's key without its state, and then nothing has removed it.
  const at::tracer::impl::NoTracerDispatchMode untraced;
  return at::convolution(input, weight, bias, stride, padding, dilation, transposed, output_padding,
                         groups);
}

}  // namespace

void addConvolutions(OperatorTable& table) {
  table.compose("convolution", composedConvolution, isComposedConvolution);
  table.compose("convolution_backward", composedBackward, isComposedBackward);
  table.compose("_convolution", scriptedConvolution);
  const auto is_generated = [](Arguments) { return capabilities().generates_products; };
  table.lowerIf("convolution", is_generated, convolution<true>);
  table.lowerIf("convolution_backward", is_generated, convolutionBackward<true>);
  if (capabilities().generates_products) table.prelude("convolution", beforeConvolution);
  table.shapeRule("convolution", convolution<false>);
  table.shapeRule("convolution_backward", convolutionBackward<false>);
  table.cannotFailOnFloats({"convolution", "convolution_backward"});
}

}  // namespace weft::aten
