#include "passes/epilogues.h"

#include "ir/contraction.h"
#include "tests/passes/examples.h"

namespace weft::testing {
namespace {

std::string withEpilogues(std::string_view text) {
  const Rewritten program = programOf(text);
  std::vector<Step> steps = stepsOf(program);
  attachEpilogues(program.graph, steps);
  return textOf(steps);
}

TEST(Epilogue, TheHeadersExampleIsTrue) {
  const auto [before, after] = exampleIn("epilogues.h");
  EXPECT_EQ(stepsOf(programOf(before)).size(), 2U);
  EXPECT_EQ(withEpilogues(before), after);
}

TEST(Epilogue, AReductionStaysApart) {
  EXPECT_EQ(
      withEpilogues(exampleIn("epilogues.h").before + "%4 = Reduce f32[8, 1] %3 by Add over [1]"),
      "call %1\n"
      "for i0 < 8, inner i1 < 8: %4 in block 1 (stored)\n");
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

}  // namespace
}  // namespace weft::testing
