// The routines on sizes that fill no tile evenly, so that the sanitizers see every edge.

#include "ir/attention.h"
#include "ir/convolution.h"
#include "targets/cpu/tiles/packing.h"
#include "tests/runtime/fixture.h"

namespace weft::testing {
namespace {

using Routines = RuntimeTest;

Expr ones(Expr like, const Ints& sizes) { return like.constant(1).expand(sizes); }

TEST(Packing, EveryWidthGetsEveryElementAndZerosAfterThem) {
  std::vector<double> source(1024);
  std::iota(source.begin(), source.end(), 1.0);
  for (const int64_t width : {2, 4, 6, 16, 32}) {
    for (const Ints& strides : {Ints{1, 40}, Ints{11, 1}, Ints{20, 2}}) {
      for (int64_t count = 1; count <= 35; ++count) {
        constexpr int64_t kDepth = 9;
        std::vector<double> packed(roundUp(count, width) * kDepth, -1);
        Ints lines;
        Ints steps;
        cpu::listOffsets({{count}, {strides[0]}}, {0, count}, lines);
        cpu::listOffsets({{kDepth}, {strides[1]}}, {0, kDepth}, steps);
        cpu::pack({reinterpret_cast<std::byte*>(packed.data()), width, kDepth, 64},
                  reinterpret_cast<const std::byte*>(source.data()), lines, steps);
        for (int64_t i = 0; i < std::ssize(packed); ++i) {
          const int64_t line = (i / (width * kDepth) * width) + (i % width);
          ASSERT_EQ(packed[i], line < count ? source[lines[line] + steps[i / width % kDepth]] : 0);
        }
      }
    }
  }
}

TEST_F(Routines, AConvolutionOfOnesCountsItsTaps) {
  for (const int64_t channels : {3, 37}) {
    const Slide slide{.positions = 5, .taps = 3, .start = -1};
    const Convolution layer{{slide}, 1, {1, 5, channels}, {19, channels, 3}};
    const auto whole = static_cast<float>(channels);
    const std::vector<float> output = values(apply(counting(1), {1}, [&](Expr x) {
      return layer.output(ones(x, layer.input_sizes), inMemory(ones(x, layer.filter_sizes)));
    }));
    for (size_t i = 0; i < output.size(); ++i) {
      EXPECT_EQ(output[i], (i < 19 || i >= size_t{4} * 19 ? 2 : 3) * whole) << i;
    }
    const std::vector<float> gradient = values(apply(counting(1), {1}, [&](Expr x) {
      return layer.filterGradient(ones(x, {1, 5, 19}), ones(x, layer.input_sizes));
    }));
    for (size_t i = 0; i < gradient.size(); ++i) EXPECT_EQ(gradient[i], i % 3 == 1 ? 5 : 4) << i;
  }
}

TEST_F(Routines, CausalAttentionWithEqualScoresIsARunningMean) {
  constexpr int64_t kPositions = 101;
  constexpr int64_t kFeatures = 5;
  const Layout heads = Layout::rowMajor({1, 1, kPositions, kFeatures});
  const std::vector<float> output =
      values(apply(counting(kPositions * kFeatures), heads.sizes, [&](Expr x) {
        const Expr scale = Recorder::current()->scalar(DType::F32, encodeNumber(DType::F32, 1));
        const Attention attention{.query = heads,
                                  .key = heads,
                                  .value = heads,
                                  .is_causal = true,
                                  .scale_slot = static_cast<int64_t>(x.graph().slot(scale.id()))};
        return attend(std::array{x * 0, x, x}, attention)[0];
      }));
  for (int64_t i = 0; i < std::ssize(output); ++i) {
    const int64_t twice = (i / kFeatures * kFeatures) + (2 * (i % kFeatures));
    EXPECT_NEAR(output[i], static_cast<double>(twice) / 2, 1e-3) << i;
  }
}

}  // namespace
}  // namespace weft::testing
