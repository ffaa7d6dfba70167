#include "passes/padded_sums.h"

#include "tests/passes/examples.h"

namespace weft::testing {
namespace {

/// The sum of `count` rows, each padded to 16. Each lies `step` below the last.
Rewritten sumOfRows(int count, int step) {
  std::ostringstream text;
  text << "%0 = Constant f32[] 0\n";
  for (int row = 0, id = 1; row < count; id += row++ > 0 ? 3 : 2) {
    text << '%' << id << " = Input f32[1, 8] slot " << row << '\n';
    text << '%' << id + 1 << " = Pad f32[16, 8] %" << id << " %0 at [" << row * step << ", 0]\n";
    if (row > 0) text << '%' << id + 2 << " = Add f32[16, 8] %" << id - 1 << " %" << id + 1 << '\n';
  }
  return programOf(text.str());
}

TEST(PaddedSums, EachRowButTheFirstIsAnUpdate) {
  const Rewritten program = scatterPaddedSums(sumOfRows(8, 1));
  const Graph& graph = program.graph;
  NodeId id = program.outputs[0];
  for (int row = 7; row > 0; --row, id = graph.operands(id)[0]) {
    ASSERT_EQ(graph[id].op, Op::Update);
    EXPECT_EQ(graph.layout(id).offset, 8 * row);
  }
  ASSERT_EQ(graph[id].op, Op::Add);
  EXPECT_EQ(graph[graph.operands(id)[0]].op, Op::Pad);
  EXPECT_EQ(graph[graph.operands(id)[1]].op, Op::Constant);
}

TEST(PaddedSums, FewRowsOrOnesThatCoincideStayPadded) {
  for (const Rewritten& program : {sumOfRows(7, 1), sumOfRows(8, 0)}) {
    EXPECT_EQ(toString(scatterPaddedSums(program).graph), toString(program.graph));
  }
}

}  // namespace
}  // namespace weft::testing
