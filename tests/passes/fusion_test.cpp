#include "passes/fusion.h"

#include "tests/passes/examples.h"

namespace weft::testing {
namespace {

std::string fused(std::string_view text) { return textOf(stepsOf(programOf(text))); }

TEST(Fusion, TheHeadersExampleIsTrue) {
  const auto [before, after] = exampleIn("fusion.h");
  EXPECT_EQ(fused(before), after);
}

TEST(Fusion, AValueReadAtAnotherIterationEndsItsKernel) {
  EXPECT_EQ(fused(R"(
    %0 = Input f32[8, 8] slot 0
    %1 = Reduce f32[8, 1] %0 by Max over [1]
    %2 = View f32[8, 8] %1 strides [0, 1] offset 0
    %3 = Sub f32[8, 8] %0 %2)"),
            "for i0 < 8, inner i1 < 8: %1 in block 1 (stored)\n"
            "for i0 < 8, i1 < 8: %3 in block 0 (stored)\n");
}

TEST(Fusion, SoftmaxIsThreePassesOfOneKernelWithOneBuffer) {
  Graph graph;
  const Schedule result = scheduleOf(softmax(input(graph, {8, 100}), 1));
  ASSERT_EQ(result.steps.size(), 1U);
  EXPECT_EQ(result.steps[0].group.passCount(), 3);
  EXPECT_EQ(result.memory[0].destinations.size(), 1U);
}

TEST(Fusion, ARowThatLeavesTheCacheGetsAKernelForEachPass) {
  Graph graph;
  EXPECT_EQ(scheduleOf(softmax(input(graph, {1 << 20}), 0)).steps.size(), 3U);
}

TEST(Fusion, ReductionsAlongDifferentDimensionsStayApart) {
  Graph graph;
  const Expr x = input(graph, {50, 50});
  EXPECT_EQ(scheduleOf(sum(x - sum(x, dimBit(0)), dimBit(1))).steps.size(), 2U);
}

TEST(Fusion, ACostlyValueIsNotRecomputedForEachBroadcast) {
  Graph graph;
  const Expr row = input(graph, {50});
  const Expr matrix = input(graph, {40, 50});
  EXPECT_EQ(scheduleOf(matrix * exp(row)).steps.size(), 2U);
  EXPECT_EQ(scheduleOf(matrix * (row + 1)).steps.size(), 1U);
}

}  // namespace
}  // namespace weft::testing
