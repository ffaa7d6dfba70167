#include "tests/runtime/fixture.h"

namespace weft::testing {
namespace {

using Floats = std::vector<float>;

TEST_F(RuntimeTest, ReadsRunWhatIsPendingAndNothingElse) {
  Storage& x = counting(6);
  Storage& sums = apply(x, {2, 3}, [](Expr value) { return sum(value * 2, dimBit(1)); });
  EXPECT_EQ(values(x), (Floats{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(runtime.metrics[Counter::Flushes], 0);
  EXPECT_EQ(values(sums), (Floats{6, 24}));
  EXPECT_EQ(runtime.metrics[Counter::KernelsLaunched], 1);
}

TEST_F(RuntimeTest, EveryLengthUsesOneKernel) {
  for (int64_t length = 2; length < 70; ++length) {
    Storage& total =
        apply(counting(length), {length}, [](Expr x) { return sum(x + 1, dimBit(0)); });
    EXPECT_EQ(values(total)[0], length * (length + 1) / 2);
  }
  EXPECT_EQ(runtime.metrics[Counter::KernelsCompiled], 1);
}

TEST_F(RuntimeTest, ASharedValueIsNotOverwritten) {
  Storage& x = counting(3);
  Storage& twin = apply(x, {3}, [](Expr value) { return value; });
  apply(x, {3}, [](Expr value) { return value + 1; }, &x);
  EXPECT_EQ(values(x), (Floats{1, 2, 3}));
  EXPECT_EQ(values(twin), (Floats{0, 1, 2}));
}

TEST_F(RuntimeTest, AFailedCheckUndoesOnlyWhatFollowsIt) {
  Storage& x = counting(3);
  apply(x, {3}, [](Expr value) { return value + 10; }, &x);
  apply(
      x, {3},
      [&](Expr value) {
        check(value > 11, value);
        return value * 0;
      },
      &x);
  EXPECT_THROW(runtime.waiter.synchronize(), std::out_of_range);
  EXPECT_EQ(values(x), (Floats{10, 11, 12}));
}

TEST(HostPool, AFreedBlockServesASimilarRequest) {
  HostPool pool;
  const std::byte* first = pool.allocate(1'000'000).get();
  EXPECT_EQ(pool.allocate(1'010'000).get(), first);
  pool.emptyCache();
  EXPECT_EQ(pool.usage().cached, 0);
  EXPECT_THROW(pool.allocate(int64_t{1} << 60), OutOfMemory);
}

}  // namespace
}  // namespace weft::testing
