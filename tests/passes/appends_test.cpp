#include "passes/appends.h"

#include "ir/attention.h"
#include "tests/passes/examples.h"

namespace weft::testing {
namespace {

Expr joined(Expr first, Expr last) {
  Ints sizes = first.sizes();
  sizes[2] += last.size(2);
  const Expr padded = pad(first, empty(first.graph(), first.type(), sizes), sizes, Ints(4));
  return pad(last, padded, sizes, Ints{0, 0, first.size(2), 0});
}

TEST(Appends, TheHeadersExampleIsTrue) {
  const auto [before, after] = exampleIn("appends.h");
  Rewritten program = programOf(before);
  std::vector<Growth> growths = findGrowth(program.graph, program.outputs);
  ASSERT_EQ(growths.size(), 1);
  growths[0].capacity = 8;
  Ints scalars;
  EXPECT_EQ(toString(appendInPlace(program.graph, growths, program.outputs, scalars)), after);
  EXPECT_EQ(scalars, Ints{5});
}

TEST(Appends, AStepOfDecodingIsTheSameGraphForAnyLength) {
  const auto stepAfter = [](int64_t length) {
    Graph graph;
    const Expr row = input(graph, {1, 2, 1, 8});
    const Expr cache = joined(input(graph, {1, 2, length, 8}), row);
    const Attention shape{row.layout(), cache.layout(), cache.layout()};
    std::array outputs{cache.id(), attend(std::array{row, cache, cache}, shape)[0].id()};
    std::vector<Growth> growths = findGrowth(graph, outputs);
    EXPECT_TRUE(growths.at(0).is_attended);
    growths[0].capacity = 20;
    Ints scalars;
    const Graph appending = appendInPlace(graph, growths, outputs, scalars);
    EXPECT_EQ(scalars, (Ints{length + 1, length}));
    return toString(appending);
  };
  EXPECT_EQ(stepAfter(3), stepAfter(19));
}

TEST(Appends, OnlyOneContinuationOfAValueGetsItsNextRows) {
  Graph graph;
  const Expr row = input(graph, {1, 2, 1, 8});
  const Expr cache = input(graph, {1, 2, 5, 8});
  const Expr longer = joined(cache, row);
  const std::array branches{joined(longer, row).id(), joined(longer, -row).id()};
  EXPECT_EQ(findGrowth(graph, branches).at(0).joins, (std::vector{longer.id(), branches[0]}));
  EXPECT_TRUE(findGrowth(graph, std::array{longer.id(), joined(cache, row).id()}).empty());
}

}  // namespace
}  // namespace weft::testing
