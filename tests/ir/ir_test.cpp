#include <random>

#include "ir/affine.h"
#include "ir/printer.h"
#include "ir/verifier.h"
#include "tests/ir/formulas.h"

namespace weft::testing {
namespace {

TEST(Affine, CoordinatesAgreeWithDivisionWheneverThereAreAny) {
  std::mt19937 random(1);
  const auto between = [&](int64_t low, int64_t high) {
    return std::uniform_int_distribution<int64_t>(low, high)(random);
  };
  int solved = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    const Ints sizes{between(1, 5), between(1, 5), between(1, 5)};
    const std::vector<Range> ranges{{0, between(0, 3)}, {between(0, 1), between(1, 3)}};
    const Affine position{between(0, 30), {between(-6, 12), between(-6, 12)}};
    const auto coordinates = toCoordinates(position, ranges, sizes);
    if (!coordinates) continue;
    ++solved;
    const int64_t i = between(ranges[0].low, ranges[0].high);
    const int64_t j = between(ranges[1].low, ranges[1].high);
    const auto at = [&](const Affine& e) {
      return e.offset + (e.stride(0) * i) + (e.stride(1) * j);
    };
    ASSERT_EQ(at((*coordinates)[0]), at(position) / (sizes[1] * sizes[2]));
    ASSERT_EQ(at((*coordinates)[1]), at(position) / sizes[2] % sizes[1]);
    ASSERT_EQ(at((*coordinates)[2]), at(position) % sizes[2]);
  }
  EXPECT_GT(solved, 500);
}

TEST(Affine, ALoopAcrossTwoDimensionsIsSplit) {
  const std::optional<Split> split = findSplit({0, {1}}, Ints{24}, Ints{4, 6});
  ASSERT_TRUE(split);
  EXPECT_EQ(split->factor, 6);
  EXPECT_FALSE(findSplit({0, {1}}, Ints{23}, Ints{4, 6}));
}

TEST(Layout, CoalescingKeepsOnlyRealBoundaries) {
  EXPECT_EQ((Layout{{2, 1, 3, 4}, {100, 7, 4, 1}, 5}.coalesced()), (Layout{{2, 12}, {100, 1}, 5}));
}

TEST(Expr, OperandsBroadcastThroughViews) {
  Graph graph;
  const Expr row = input(graph, {3});
  input(graph, {2, 3}) * row;
  EXPECT_EQ(toString(graph),
            "%0 = Input f32[3] slot 0\n%1 = Input f32[2, 3] slot 0\n"
            "%2 = View f32[2, 3] %0 strides [0, 1] offset 0\n%3 = Mul f32[2, 3] %1 %2\n");
}

TEST(Verifier, RefusesAViewThatLeavesItsOperand) {
  Graph graph;
  const Expr x = input(graph, {6});
  view(x, {{3}, {2}, 1}, DType::F32);
  EXPECT_NO_THROW(verify(graph));
  view(x, {{3}, {2}, 2}, DType::F32);
  EXPECT_THROW(verify(graph), InternalError);
}

TEST(Verifier, RefusesMixedTypes) {
  Graph graph;
  const Expr x = input(graph, {6});
  x + x.to(DType::F64);
  EXPECT_THROW(verify(graph), InternalError);
}

TEST(Verifier, RefusesAPrimitivePastItsLevel) {
  Graph graph;
  anchor(input(graph, {6}));
  EXPECT_NO_THROW(verify(graph, trait::kRecorded));
  EXPECT_THROW(verify(graph, trait::kLaidOut), InternalError);
}

}  // namespace
}  // namespace weft::testing
