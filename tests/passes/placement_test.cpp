#include "passes/placement.h"

#include "tests/passes/examples.h"

namespace weft::testing {
namespace {

std::string placed(std::string_view text) {
  constexpr std::array kNames{"Dead", "Inline", "Stage", "External"};
  const Rewritten program = programOf(text);
  std::ostringstream out;
  NodeId id = 0;
  for (const Placement placement : placeValues(program.graph, program.outputs)) {
    out << (id > 0 ? ", %" : "%") << id << ' ' << kNames.at(static_cast<size_t>(placement));
    ++id;
  }
  return out.str() + '\n';
}

TEST(Placement, TheHeadersExampleIsTrue) {
  const auto [before, after] = exampleIn("placement.h");
  EXPECT_EQ(placed(before), after);
}

TEST(Placement, ACheapValueIsRecomputedForEachBroadcast) {
  EXPECT_EQ(placed(R"(
    %0 = Input f32[8] slot 0
    %1 = Abs f32[8] %0
    %2 = View f32[4, 8] %1 strides [0, 1] offset 0
    %3 = Neg f32[4, 8] %2)"),
            "%0 External, %1 Inline, %2 Inline, %3 Stage\n");
}

TEST(Placement, ACheckLivesThoughNothingReadsIt) {
  EXPECT_EQ(placed(R"(
    %0 = Input i64[8] slot 0
    %1 = Abs i64[8] %0
    %2 = Cast bool[8] %0
    %3 = Check bool[8] %2 %0 slot 0
    %4 = Neg i64[8] %0)"),
            "%0 External, %1 Dead, %2 Inline, %3 Stage, %4 Stage\n");
}

TEST(Placement, OnlyATinyReductionIsInlined) {
  EXPECT_EQ(placed(R"(
    %0 = Input f32[8, 3] slot 0
    %1 = Reduce f32[8, 1] %0 by Add over [1]
    %2 = Reduce f32[1, 1] %1 by Add over [0]
    %3 = Neg f32[1, 1] %2)"),
            "%0 External, %1 Inline, %2 Stage, %3 Stage\n");
}

}  // namespace
}  // namespace weft::testing
