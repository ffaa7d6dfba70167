#include "passes/layouts.h"

#include "ir/convolution.h"
#include "tests/passes/examples.h"

namespace weft::testing {
namespace {

std::string laidOut(std::string_view text) {
  const Rewritten program = programOf(text);
  return toString(chooseLayouts(program.graph, program.outputs).graph);
}

TEST(Layouts, TheHeadersExampleIsTrue) {
  const auto [before, after] = exampleIn("layouts.h");
  EXPECT_EQ(laidOut(before), after);
}

TEST(Layouts, AReductionFollowsItsDimension) {
  EXPECT_EQ(laidOut(R"(
    %0 = Input f32[2, 3, 4] slot 0
    %1 = Anchor f32[2, 3, 4] %0
    %2 = View f32[2, 4, 3] %1 strides [12, 1, 4] offset 0
    %3 = Reduce f32[2, 4, 1] %2 by Add over [2])"),
            "%0 = Input f32[2, 3, 4] slot 0\n"
            "%1 = Reduce f32[2, 1, 4] %0 by Add over [1]\n"
            "%2 = View f32[2, 4, 1] %1 strides [4, 1, 0] offset 0\n");
}

TEST(Layouts, AnOrderCanComeInAndGoOut) {
  const Rewritten program = programOf("%0 = Input f32[2, 3] slot 4\n%1 = Exp f32[2, 3] %0");
  const Rewritten chosen = chooseLayouts(program.graph, program.outputs, {{{4, {1, 0}}}, true});
  EXPECT_EQ(toString(chosen.graph), "%0 = Input f32[3, 2] slot 4\n%1 = Exp f32[3, 2] %0\n");
  EXPECT_EQ(chosen.output_orders.at(0), (Ints{1, 0}));
}

TEST(Layouts, WithoutAnAnchorNothingMoves) {
  const std::string text =
      "%0 = Input f32[2, 3] slot 0\n"
      "%1 = View f32[3, 2] %0 strides [1, 3] offset 0\n"
      "%2 = Tanh f32[3, 2] %1\n";
  EXPECT_EQ(laidOut(text), text);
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

}  // namespace
}  // namespace weft::testing
