#include <sys/mman.h>
#include <unistd.h>

#include "ir/convolution.h"
#include "tests/runtime/fixture.h"

// The sanitizers cannot see into generated code, so its buffers lie against pages that fault.

namespace weft::testing {
namespace {

/// The parameter says whether a buffer ends at such a page, or starts after one.
class BoundsTest : public RuntimeTest, public ::testing::WithParamInterface<bool> {
 protected:
  /// Holds ones.
  Storage& fenced(int64_t count) {
    Storage& made = storage(count);
    const int64_t page = sysconf(_SC_PAGESIZE);
    auto* pages = static_cast<std::byte*>(
        mmap(nullptr, 3 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(pages + page, page, PROT_READ | PROT_WRITE);
    std::byte* data = pages + page + (GetParam() ? page - made.bytes() : 0);
    std::fill_n(reinterpret_cast<float*>(data), count, 1.0F);
    Memory memory(data, [=](std::byte* /*data*/) { munmap(pages, 3 * page); });
    Recording(runtime.tracer)->assign(made, std::move(memory), DType::F32);
    return made;
  }

  template <typename Formula>
  float total(int64_t length, Formula formula) {
    const auto all = values(apply(fenced(3 * length), {3, length}, formula));
    return std::accumulate(all.begin(), all.end(), 0.0F);
  }
};

TEST_P(BoundsTest, LoadsStayInside) {
  for (int64_t n = 2; n < 40; ++n) {
    EXPECT_EQ(total(n, [](Expr x) { return sum(x, dimBit(0)); }), 3 * n);
    EXPECT_EQ(total(n, [](Expr x) { return sum(x, dimBit(1)); }), 3 * n);
    EXPECT_EQ(total(n, [](Expr x) { return x.permute(Ints{1, 0}) * 2; }), 6 * n);
    EXPECT_NEAR(total(n, [](Expr x) { return softmax(x, 1); }), 3, 1e-4);
    const auto padded = [&](Expr x) { return pad(x, x.constant(0), Ints{5, n + 9}, Ints{1, 4}); };
    EXPECT_EQ(total(n, padded), 3 * n);
  }
}

TEST_P(BoundsTest, TransposedLoadsStayInside) {
  for (const int64_t rows : {5, 8, 16, 19}) {
    for (int64_t columns = 5; columns < 20; ++columns) {
      const auto transposed = [](Expr x) { return x.permute(Ints{1, 0}) * 2; };
      EXPECT_EQ(values(apply(fenced(rows * columns), {rows, columns}, transposed)),
                std::vector(rows * columns, 2.0F));
    }
  }
}

TEST_P(BoundsTest, WildIndicesAreClamped) {
  for (const int wild : {-1'000'000, -1, 21, 1'000'000}) {
    const auto lookup = [&](Expr x) {
      const std::array indices{Index{(x * wild).to(DType::I64), {21, 1}}};
      return gather(x, {{3, 7}, {0, 0}}, indices);
    };
    EXPECT_EQ(total(7, lookup), 21);
  }
}

TEST_P(BoundsTest, StoresStayInside) {
  for (int64_t n = 2; n < 40; ++n) {
    Storage& x = fenced(n);
    const std::byte* place = runtime.waiter.fetch(x, FlushCause::Read).get();
    apply(x, {n}, [](Expr value) { return value + 1; }, &x);
    EXPECT_EQ(values(x), std::vector(n, 2.0F));
    EXPECT_EQ(runtime.waiter.fetch(x, FlushCause::Read).get(), place);
  }
}

TEST_P(BoundsTest, ALastTileWithAnEpilogueStaysInside) {
  constexpr int64_t kChannels = 32;
  for (const int64_t groups : {int64_t{1}, kChannels}) {
    for (int64_t length = 4; length < 32; ++length) {
      // Most of the windows lie in the padding.
      const Slide slide{.positions = length + 98, .taps = 3, .start = -50};
      const Convolution layer{
          {slide}, groups, {1, length, kChannels}, {kChannels, kChannels / groups, 3}};
      const auto all = values(apply(fenced(length * kChannels), layer.input_sizes, [&](Expr x) {
        return layer.output(x, inMemory(x.constant(1).expand(layer.filter_sizes))) * 2;
      }));
      EXPECT_EQ(std::accumulate(all.begin(), all.end(), 0.0F),
                6 * length * kChannels * kChannels / groups);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(EitherEnd, BoundsTest, ::testing::Bool());

}  // namespace
}  // namespace weft::testing
