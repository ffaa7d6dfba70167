// Max and average pooling in two and three dimensions, of which PyTorch composes one dimension.
// Each is a reduction over windows, and so fuses with what comes before and after it.

#include <ATen/EmptyTensor.h>
#include <ATen/native/Pool.h>
#include <ATen/ops/max_pool1d_native.h>
#include <ATen/ops/max_pool3d_with_indices_native.h>

#include "ir/window.h"
#include "torch/ops/composites.h"
#include "torch/ops/formulas.h"

namespace weft::aten {
namespace {

constexpr int64_t kSmallWindow = 16;

template <int64_t Rank>
void requirePoolable(const Tensor& input) {
  require((input.dim() == Rank + 1 || input.dim() == Rank + 2) && input.numel() > 0 &&
          input.is_floating_point());
}

/// Pooling over the last `Rank` dimensions of one tensor. Checking its arguments and working out
/// its shape is integer arithmetic.
template <int64_t Rank>
class Pool {
 public:
  Pool(const Tensor& input, const Ints& window, const Ints& stride, const Ints& padding,
       const Ints& dilation, bool ceil_mode)
      : input_(input), first_(input.dim() - Rank), sizes_(input.sizes().vec()) {
    requirePoolable<Rank>(input);
    for (size_t d = 0; d < Rank; ++d) {
      Slide slide{.taps = entry(window, d),
                  .start = -entry(padding, d),
                  .step = entry(stride.empty() ? window : stride, d),
                  .dilation = entry(dilation, d)};
      require(slide.taps > 0 && slide.step > 0 && slide.dilation > 0 && slide.start <= 0 &&
              -slide.start <= slide.taps / 2);
      int64_t& size = sizes_[first_ + d];
      // Windows are gone through whole, and so must not be nearly all padding.
      require(std::max(slide.taps, slide.step) <= (2 * size) + kSmallWindow);
      slide.positions = size = at::native::pooling_output_shape(
          size, slide.taps, -slide.start, slide.step, slide.dilation, ceil_mode);
      require(size > 0);
      slides_.push_back(slide);
    }
  }

  const Ints& outputSizes() const { return sizes_; }
  Slides slides() const { return slides_; }
  Ints area() const { return input_.sizes().slice(first_).vec(); }

  /// Like the input or the output, and with their type.
  Expr operand(const Tensor& tensor) const {
    require(isOnDevice(tensor));
    const Expr x = read(tensor);
    const bool lies_channels_last =
        tensor.dim() == Rank + 2 && tensor.suggest_memory_format() != at::MemoryFormat::Contiguous;
    return lies_channels_last ? channelsFirst(channelsLast(x)) : x;
  }

  Expr gradient(const Tensor& grad) const {
    require(grad.sizes().equals(sizes_) && grad.dtype() == input_.dtype());
    return operand(grad).to(mathType(typeOf(input_)));
  }

  Expr windowsOf(Expr x, double fill) const {
    return windows(x, x.rank() - Rank, slides_, x.constant(fill));
  }

  at::MemoryFormat format() const {
    return first_ == 2 ? input_.suggest_memory_format() : at::MemoryFormat::Contiguous;
  }

  Tensor result(Expr value) const {
    // Eager reads an unbatched input in three dimensions as channels-last if it can.
    if (Rank == 3 && first_ == 1 && !input_.is_contiguous() &&
        input_.unsqueeze(0).is_contiguous(at::MemoryFormat::ChannelsLast3d)) {
      const Ints sizes = value.sizes();
      return tensorOf(value, sizes, c10::get_channels_last_strides_3d(sizes));
    }
    return tensorOf(value, format());
  }

  /// What each window's sum is divided by.
  Expr divisor(bool counts_padding, std::optional<int64_t> override) const {
    const DType type = mathType(typeOf(input_));
    require(override != 0);
    int64_t common = override.value_or(1);
    std::optional<Expr> varying;
    for (size_t d = 0; d < Rank && !override; ++d) {
      const Slide& slide = slides_[d];
      const int64_t low = counts_padding ? slide.start : 0;
      const int64_t high = input_.size(first_ + d) - low;
      if (slide.start >= low && slide.last() < high) {
        common *= slide.taps;
        continue;
      }
      const auto integer = [](int64_t value) { return convertedNumber(value, DType::I64); };
      const Expr start =
          (coordinate(recorder().graph(), sizes_, first_ + d) * integer(slide.step)) +
          integer(slide.start);
      const Expr count =
          (min(start + integer(slide.taps), integer(high)) - max(start, integer(low))).to(type);
      varying = varying ? *varying * count : count;
    }
    const Expr scale = convertedNumber(common, type);
    return varying ? *varying * scale : scale;
  }

 private:
  /// A list of one number stands for all dimensions.
  static int64_t entry(const Ints& list, size_t axis) {
    require(list.size() == 1 || list.size() == Rank);
    const int64_t value = list[list.size() == 1 ? 0 : axis];
    require(std::in_range<int32_t>(value));
    return value;
  }

  const Tensor& input_;
  int64_t first_;
  Ints sizes_;
  std::vector<Slide> slides_;
};

/// The indices are a second reduction, which is dropped if nothing reads them.
template <int64_t Rank>
Results maxPool(const Tensor& input, const Ints& window, const Ints& stride, const Ints& padding,
                const Ints& dilation, bool ceil_mode) {
  constexpr int64_t kNowhere = std::numeric_limits<int32_t>::max();
  const Pool<Rank> pool(input, window, stride, padding, dilation, ceil_mode);
  const Ints area = pool.area();
  require(product(area) < kNowhere);
  // A dilated window can straddle all of a small input.
  for (size_t d = 0; d < Rank; ++d) require(pool.slides()[d].dilation <= area[d]);
  const Expr taps = pool.windowsOf(pool.operand(input).to(mathType(typeOf(input))), -kInfinity);
  const Expr largest = reduceTaps(Op::Max, taps, Rank);

  // Eager picks the first of equal elements, but the last NaN.
  Ints spread = largest.sizes();
  spread.insert(spread.end(), Rank, 1);
  const Expr place = pool.windowsOf(iota(recorder().graph(), area).to(DType::I32), kNowhere);
  const Expr rank =
      where(isNan(taps), ~place, where(equal(taps, largest.reshape(spread)), place, kNowhere));
  const Expr best = reduceTaps(Op::Min, rank, Rank);
  return {pool.result(largest.to(typeOf(input))), pool.result(max(best, ~best).to(DType::I64))};
}

template <int64_t Rank>
Tensor maxPoolBackward(const Tensor& grad, const Tensor& input, const Ints& window,
                       const Ints& stride, const Ints& padding, const Ints& dilation,
                       bool ceil_mode, const Tensor& indices) {
  const Pool<Rank> pool(input, window, stride, padding, dilation, ceil_mode);
  const DType type = typeOf(input);
  require(indices.sizes() == grad.sizes() && indices.scalar_type() == at::kLong);
  Ints planes = input.sizes().slice(0, input.dim() - Rank).vec();
  Ints outputs = planes;
  planes.push_back(product(pool.area()));
  outputs.push_back(grad.numel() / product(outputs));
  Layout region{outputs, rowMajorStrides(planes)};
  region.strides.back() = 0;
  const Expr values = pool.gradient(grad).to(type).reshape(outputs);
  const Index index{pool.operand(indices).reshape(outputs), {planes.back(), 1}};
  const Expr sums =
      scatter(values.constant(0).expand(planes), region, {&index, 1}, values, Op::Add);
  return tensorOf(sums.reshape(input.sizes()), pool.format());
}

/// In three dimensions, eager wants the window to fit, has no 16-bit floats, and writes contiguous
/// results.
template <int64_t Rank>
Tensor averageResult(const Pool<Rank>& pool, const Tensor& input, Expr value) {
  if (Rank == 2) return pool.result(value.to(typeOf(input)));
  require(!isNarrowFloat(typeOf(input)));
  for (size_t d = 0; d < Rank; ++d) require(pool.slides()[d].taps <= pool.area()[d]);
  return tensorOf(value);
}

template <int64_t Rank>
Tensor averagePool(const Tensor& input, const Ints& window, const Ints& stride, const Ints& padding,
                   bool ceil_mode, bool counts_padding, std::optional<int64_t> divisor) {
  const Pool<Rank> pool(input, window, stride, padding, {1}, ceil_mode);
  const Expr taps = pool.windowsOf(pool.operand(input).to(mathType(typeOf(input))), 0);
  return averageResult(pool, input,
                       reduceTaps(Op::Add, taps, Rank) / pool.divisor(counts_padding, divisor));
}

/// Whether windows overlap by less than whole steps, and there are few phases, as for the usual 3
/// taps with a step of 2.
bool overlapsUnevenly(Slides slides) {
  const auto is_usual = [](const Slide& s) { return s.step == 2 && s.taps > 2 && s.taps % 2 == 1; };
  return std::ranges::all_of(slides, is_usual);
}

/// As `spreadOverWindows`, with a write for each remainder of the positions by their steps. Each
/// then has only the taps that reach it, and no padding is left to cut off. It suits channels that
/// lie last, since those fill the vectors.
Expr spreadByPhases(Expr grad, size_t first, Slides slides, IntSpan sizes) {
  Expr result = empty(grad.graph(), grad.type(), sizes);
  int64_t phases = 1;
  for (const Slide& slide : slides) phases *= slide.step;
  for (int64_t phase = 0; phase < phases; ++phase) {
    Layout region = Layout::rowMajor(toInts(sizes));
    std::vector<Slide> reverse;
    for (int64_t rest = phase; const Slide& slide : slides) {
      const size_t d = first + reverse.size();
      const int64_t remainder = rest % slide.step;
      rest /= slide.step;
      const int64_t place = remainder - slide.start;
      const int64_t taps = ceilDiv(slide.taps - (place % slide.step), slide.step);
      region.offset += remainder * region.strides[d];
      region.sizes[d] = ceilDiv(sizes[d] - remainder, slide.step);
      region.strides[d] *= slide.step;
      reverse.push_back({region.sizes[d], taps, (place / slide.step) - (taps - 1)});
    }
    if (product(region.sizes) == 0) continue;
    Expr terms = windows(grad, first, reverse, grad.constant(0));
    // One dimension at a time, so that all are unrolled into the write.
    for (size_t d = 0; d < slides.size(); ++d) terms = reduceTaps(Op::Add, terms, 1);
    result = update(result, region, terms);
  }
  return result;
}

template <int64_t Rank>
Tensor averagePoolBackward(const Tensor& grad, const Tensor& input, const Ints& window,
                           const Ints& stride, const Ints& padding, bool ceil_mode,
                           bool counts_padding, std::optional<int64_t> divisor) {
  const Pool<Rank> pool(input, window, stride, padding, {1}, ceil_mode);
  // Eager rounds a 16-bit float after each window's share.
  require(!isNarrowFloat(typeOf(input)) ||
          std::ranges::all_of(pool.slides(), [](const Slide& s) { return s.taps <= s.step; }));
  const Expr share = pool.gradient(grad) / pool.divisor(counts_padding, divisor);
  const bool by_phases =
      Rank == 2 && pool.format() != at::MemoryFormat::Contiguous && overlapsUnevenly(pool.slides());
  const auto spread = by_phases ? spreadByPhases : spreadOverWindows;
  return averageResult(pool, input,
                       spread(share, input.dim() - Rank, pool.slides(), input.sizes()));
}

/// The windows of an adaptive pool, if they all have one size.
template <int64_t Rank>
Ints evenWindow(const Tensor& input, at::IntArrayRef output) {
  requirePoolable<Rank>(input);
  require(output.size() == Rank);
  Ints window = input.sizes().slice(input.dim() - Rank).vec();
  for (size_t d = 0; d < Rank; ++d) {
    require(output[d] > 0 && window[d] % output[d] == 0);
    window[d] /= output[d];
  }
  return window;
}

template <int64_t Rank>
Tensor evenAverage(const Tensor& input, const Ints& output) {
  return averagePool<Rank>(input, evenWindow<Rank>(input, output), {}, {0}, false, true,
                           std::nullopt);
}

template <int64_t Rank>
Tensor evenAverageBackward(const Tensor& grad, const Tensor& input) {
  require(grad.dim() == input.dim() && grad.dim() > Rank);
  const Ints window = evenWindow<Rank>(input, grad.sizes().slice(grad.dim() - Rank));
  return averagePoolBackward<Rank>(grad, input, window, {}, {0}, false, true, std::nullopt);
}

/// Where no gradient is needed, eager has a kernel of its own for this, with a contiguous result.
Tensor maxPool1d(const Tensor& input, at::IntArrayRef window, at::IntArrayRef stride,
                 at::IntArrayRef padding, at::IntArrayRef dilation, bool ceil_mode) {
  const Tensor result = at::native::max_pool1d(input, window, stride, padding, dilation, ceil_mode);
  return result.requires_grad() ? result : result.contiguous();
}

// Shape rules keep the rest in the graph.

/// Eager words its own errors, about a batch of none, so that they need no flush either.
Results maxPool3dShapes(const Tensor& input, const Ints& window, const Ints& stride,
                        const Ints& padding, const Ints& dilation, bool ceil_mode) {
  require(isOnDevice(input) && (input.dim() == 5 || (input.dim() == 4 && input.is_contiguous())));
  Ints sizes = input.sizes().slice(input.dim() - 4).vec();
  sizes.insert(sizes.begin(), 0);
  const Tensor none = at::detail::empty_cpu(sizes, input.scalar_type());
  sizes = std::get<0>(at::native::max_pool3d_with_indices_cpu(none, window, stride, padding,
                                                              dilation, ceil_mode))
              .sizes()
              .vec();
  sizes[0] = input.size(0);
  if (input.dim() == 4) sizes.erase(sizes.begin());
  const Tensor values =
      resultOf(sizes, input,
               input.dim() == 5 ? input.suggest_memory_format() : at::MemoryFormat::Contiguous);
  return {values, makeTensor(sizes, values.strides(), at::kLong)};
}

template <int64_t Rank>
Tensor adaptiveResult(at::IntArrayRef sizes, const Tensor& input) {
  const bool keeps_format = Rank == 2 && input.dim() == 4;
  return resultOf(sizes, input,
                  keeps_format ? input.suggest_memory_format() : at::MemoryFormat::Contiguous);
}

template <int64_t Rank>
Tensor adaptiveAverage(const Tensor& input, const Ints& output) {
  requirePoolable<Rank>(input);
  require(output.size() == Rank &&
          std::ranges::all_of(output, [](int64_t size) { return size > 0; }));
  Ints sizes = input.sizes().vec();
  std::ranges::copy(output, sizes.end() - Rank);
  return adaptiveResult<Rank>(sizes, input);
}

template <int64_t Rank>
Tensor adaptiveAverageBackward(const Tensor& grad, const Tensor& input) {
  requirePoolable<Rank>(input);
  require(grad.dim() == input.dim() && grad.numel() > 0 && grad.dtype() == input.dtype());
  return adaptiveResult<Rank>(input.sizes(), input);
}

template <int64_t Rank>
void addPoolingOfRank(OperatorTable& table) {
  const auto name = [](const char* before, const char* after) {
    return before + std::to_string(Rank) + after;
  };
  table.lower(name("max_pool", "d_with_indices").c_str(), maxPool<Rank>);
  table.lower(name("max_pool", "d_with_indices_backward").c_str(), maxPoolBackward<Rank>);
  table.lower(name("avg_pool", "d").c_str(), averagePool<Rank>);
  table.lower(name("avg_pool", "d_backward").c_str(), averagePoolBackward<Rank>);
  table.lower(name("_adaptive_avg_pool", "d").c_str(), evenAverage<Rank>);
  table.lower(name("_adaptive_avg_pool", "d_backward").c_str(), evenAverageBackward<Rank>);
  table.shapeRule(name("_adaptive_avg_pool", "d").c_str(), adaptiveAverage<Rank>);
  table.shapeRule(name("_adaptive_avg_pool", "d_backward").c_str(), adaptiveAverageBackward<Rank>);
}

}  // namespace

void addPooling(OperatorTable& table) {
  replaceComposite(table, "max_pool1d", TORCH_FN(maxPool1d));
  addPoolingOfRank<2>(table);
  addPoolingOfRank<3>(table);
  table.shapeRule("max_pool3d_with_indices", maxPool3dShapes);
}

}  // namespace weft::aten
