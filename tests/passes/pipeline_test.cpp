#include "passes/pipeline.h"
#include "ir/contraction.h"
#include "ir/convolution.h"
#include "tests/ir/formulas.h"

namespace weft::testing {
namespace {

Schedule scheduleOf(Expr output) { return schedule(output.graph(), std::array{output.id()}); }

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

Expr squared(Expr matrix) {
  const Layout rows = Layout::rowMajor({1, matrix.size(0), matrix.size(1)});
  return contract(matrix, matrix, {rows, rows});
}

TEST(Epilogue, ItRunsInPlaceButNeverOverAFactor) {
  Graph graph;
  const Expr x = input(graph, {40, 40});
  const Expr y = squared(x);
  const Schedule result = scheduleOf(tanh(x + y));
  ASSERT_EQ(result.steps.size(), 1U);
  EXPECT_EQ(result.memory[0].destinations.at(1).donor, y.id());
}

TEST(Epilogue, AReaderOfOtherBlocksStaysApart) {
  Graph graph;
  const Expr y = squared(input(graph, {40, 40}));
  EXPECT_EQ(scheduleOf(y + y.permute(Ints{1, 0})).steps.size(), 2U);
}

TEST(Layouts, ChannelsStayLastBetweenConvolutions) {
  Graph graph;
  const Slide slide{.positions = 8, .taps = 3, .start = -1};
  const Convolution layer{{slide, slide}, 1, {2, 8, 8, 32}, {32, 32, 3, 3}};
  const Expr filter = input(graph, layer.filter_sizes);
  Expr x = channelsFirst(input(graph, layer.input_sizes));
  for (int i = 0; i < 3; ++i) x = tanh(x + channelsFirst(layer.output(channelsLast(x), filter)));
  EXPECT_EQ(scheduleOf(channelsLast(x)).steps.size(), 3U);
}

TEST(MemoryPlan, AnOperandIsOverwrittenOnlyIfItIsReadInStep) {
  Graph graph;
  const Expr x = input(graph, {30, 30});
  EXPECT_EQ(scheduleOf(exp(x)).memory[0].destinations[0].donor, x.id());
  EXPECT_EQ(scheduleOf(x + x.permute(Ints{1, 0})).memory[0].destinations[0].donor, kNoNode);
}

TEST(MemoryPlan, AStencilWritesToAFreshBufferAndCopiesOnlyTheRest) {
  Graph graph;
  const Expr x = input(graph, {1000});
  const auto part = [&](int64_t start) { return view(x, {{998}, {1}, start}, DType::F32); };
  const Schedule result = scheduleOf(update(x, part(1).layout(), part(0) + part(2)));
  ASSERT_EQ(result.steps.size(), 1U);
  const Destination& destination = result.memory[0].destinations[0];
  EXPECT_EQ(destination.donor, kNoNode);
  EXPECT_EQ(destination.overwritten, (Layout{{3992}, {1}, 4}));
}

}  // namespace
}  // namespace weft::testing
