// Upsampling, where generated code gains: by whole factors, which is a view, and bilinearly over
// channels that lie last, which takes whole vectors. The rest stays with the library.

#include <ATen/native/UpSample.h>

#include "ir/window.h"
#include "torch/dispatch/operator_table.h"

namespace weft::aten {
namespace {

using Scale = std::optional<double>;

/// Whether eager's rounding of `position / factor` down, in floats, is exact.
template <typename Float>
bool roundsExactly(int64_t size, int64_t factor, Scale given) {
  const auto scale = at::native::compute_scales_value<Float>(given, size, size * factor);
  for (int64_t source = 0; source < size; ++source) {
    for (const int64_t position : {source * factor, ((source + 1) * factor) - 1}) {
      const auto place = static_cast<float>(static_cast<Float>(position) * scale);
      if (static_cast<int64_t>(place) != source) return false;
    }
  }
  return true;
}

/// The large sizes, with each that is upsampled split into the small size and its factor.
Ints splitByFactors(at::IntArrayRef small, at::IntArrayRef area, std::span<const Scale> scales) {
  require(area.size() == scales.size() && small.size() == area.size() + 2);
  Ints split{small[0], small[1]};
  for (size_t d = 0; d < area.size(); ++d) {
    const int64_t size = small[d + 2];
    require(size > 0 && area[d] > 0 && area[d] % size == 0);
    const int64_t factor = area[d] / size;
    require(roundsExactly<float>(size, factor, scales[d]) &&
            roundsExactly<double>(size, factor, scales[d]));
    split.insert(split.end(), {size, factor});
  }
  return split;
}

Ints withArea(at::IntArrayRef sizes, at::IntArrayRef area) {
  Ints result{sizes[0], sizes[1]};
  result.insert(result.end(), area.begin(), area.end());
  return result;
}

template <typename... Scales>
Tensor nearest(const Tensor& input, const Ints& area, Scales... scales) {
  floatTypeOf(input);
  const Ints split = splitByFactors(input.sizes(), area, std::array{scales...});
  Ints single = split;
  for (size_t d = 3; d < single.size(); d += 2) single[d] = 1;
  return tensorOf(read(input).reshape(single).expand(split).reshape(withArea(input.sizes(), area)),
                  input.suggest_memory_format());
}

template <typename... Scales>
Tensor nearestBackward(const Tensor& grad, const Ints& area, const Ints& sizes, Scales... scales) {
  require(!isNarrowFloat(floatTypeOf(grad)));
  const Ints split = splitByFactors(sizes, area, std::array{scales...});
  require(grad.sizes().equals(withArea(sizes, area)));
  DimMask factors = 0;
  for (size_t d = 3; d < split.size(); d += 2) factors |= dimBit(d);
  return tensorOf(sum(read(grad).reshape(split), factors).reshape(sizes),
                  area.size() == 2 ? grad.suggest_memory_format() : at::MemoryFormat::Contiguous);
}

/// Linear interpolation along one dimension of an image whose channels are last.
class LinearAxis {
 public:
  LinearAxis(DType type, size_t dim, int64_t from, int64_t to, bool aligns_corners, Scale given)
      : dim_(dim), from_(from), to_(to) {
    // With equal sizes, eager copies.
    require(from > 0 && to > 0 && from != to);
    const auto scaleAs = [&]<typename Float>(Float /*kind*/) -> double {
      return at::native::area_pixel_compute_scale<Float>(from, to, aligns_corners, given);
    };
    const Expr scale = convertedNumber(type == DType::F32 ? scaleAs(0.0F) : scaleAs(0.0), type);
    const Expr position = coordinate(scale.graph(), Ints(4, to), dim).to(type);
    const Expr place = aligns_corners ? scale * position
                                      : max(mulAdd(scale, position + 0.5, scale.constant(-0.5)), 0);
    const Expr below = min(floor(place), convertedNumber(from - 1, type));
    const Expr share = inMemory(min(place - below, 1));
    const Expr first = inMemory(below.to(DType::I64));
    // An index past the end is clamped.
    taps_ = {Tap{first, 1 - share}, Tap{first + 1, share}};
  }

  Expr interpolate(Expr image) const {
    const auto tap = [&](const Tap& each) {
      const auto [layout, index] = selection(image.sizes(), each);
      return gather(image, layout, {&index, 1}) * each.weight;
    };
    return tap(taps_[0]) + tap(taps_[1]);
  }

  /// The transpose of `interpolate`.
  Expr spread(Expr grad) const {
    Ints sizes = grad.sizes();
    sizes[dim_] = from_;
    Expr total = grad.constant(0).expand(sizes);
    for (const Tap& each : taps_) {
      const auto [layout, index] = selection(sizes, each);
      total = scatter(total, layout, {&index, 1}, grad * each.weight, Op::Add);
    }
    return total;
  }

 private:
  struct Tap {
    Expr source;
    Expr weight;
  };

  std::pair<Layout, Index> selection(Ints source_sizes, const Tap& tap) const {
    Layout layout = Layout::rowMajor(std::move(source_sizes));
    layout.sizes[dim_] = to_;
    const Index index{tap.source, {from_, std::exchange(layout.strides[dim_], 0)}};
    return {std::move(layout), index};
  }

  size_t dim_;
  int64_t from_;
  int64_t to_;
  std::array<Tap, 2> taps_;
};

Expr imageWithChannelsLast(const Tensor& tensor) {
  constexpr int64_t kMinChannels = 8;
  require(!isNarrowFloat(floatTypeOf(tensor)) && tensor.dim() == 4 &&
          tensor.size(1) >= kMinChannels);
  return channelsLast(read(tensor));
}

Tensor bilinear(const Tensor& input, const Ints& area, bool aligns_corners, Scale down,
                Scale across) {
  const Expr image = imageWithChannelsLast(input);
  require(area.size() == 2);
  const LinearAxis rows(image.type(), 1, input.size(2), area[0], aligns_corners, down);
  const LinearAxis columns(image.type(), 2, input.size(3), area[1], aligns_corners, across);
  return tensorOf(channelsFirst(rows.interpolate(inMemory(columns.interpolate(inMemory(image))))),
                  input.suggest_memory_format());
}

Tensor bilinearBackward(const Tensor& grad, const Ints& area, const Ints& sizes,
                        bool aligns_corners, Scale down, Scale across) {
  const Expr image = imageWithChannelsLast(grad);
  require(area.size() == 2 && sizes.size() == 4 && grad.sizes().equals(withArea(sizes, area)));
  const LinearAxis rows(image.type(), 1, sizes[2], area[0], aligns_corners, down);
  const LinearAxis columns(image.type(), 2, sizes[3], area[1], aligns_corners, across);
  return tensorOf(channelsFirst(columns.spread(rows.spread(image))), grad.suggest_memory_format());
}

}  // namespace

void addInterpolation(OperatorTable& table) {
  table.lower("upsample_nearest1d", nearest<Scale>);
  table.lower("upsample_nearest2d", nearest<Scale, Scale>);
  table.lower("upsample_nearest3d", nearest<Scale, Scale, Scale>);
  table.lower("upsample_nearest1d_backward", nearestBackward<Scale>);
  table.lower("upsample_nearest2d_backward", nearestBackward<Scale, Scale>);
  table.lower("upsample_nearest3d_backward", nearestBackward<Scale, Scale, Scale>);
  table.lower("upsample_bilinear2d", bilinear);
  table.lower("upsample_bilinear2d_backward", bilinearBackward);
}

}  // namespace weft::aten
