#include "passes/product_sums.h"

#include <regex>

#include "tests/passes/examples.h"

namespace weft::testing {
namespace {

/// A value as nested primitives, without the views and results that only hand values on.
std::string formulaOf(const Graph& graph, NodeId id) {
  const Op op = graph[id].op;
  if (op == Op::Input) return '%' + std::to_string(id);
  if (op == Op::View || op == Op::Result) return formulaOf(graph, graph.operands(id)[0]);
  std::string operands;
  for (const NodeId operand : graph.operands(id)) {
    operands += (operands.empty() ? "(" : ", ") + formulaOf(graph, operand);
  }
  return std::string(nameOf(op)) + operands + (operands.empty() ? "" : ")");
}

std::string formulaOf(const Rewritten& program) {
  return formulaOf(program.graph, program.outputs[0]) + '\n';
}

/// The sum of `count` products, of 32 rows, 32 columns and the given depth.
Rewritten sumOfProducts(int count, int depth) {
  std::ostringstream text;
  int id = 0;
  for (; id < 2 * count; ++id)
    text << '%' << id << " = Input f32[32, " << depth << "] slot " << id << '\n';
  const std::string factor =
      toString(Ints{1, 32, depth}) + " strides " + toString(Ints{0, depth, 1}) + " offset 0";
  for (int term = 0; term < count; ++term) {
    text << '%' << id << " = Contract f32[] %" << 2 * term << " %" << (2 * term) + 1 << " left "
         << factor << " right " << factor << " depth_rank 1\n";
    text << '%' << id + 1 << " = Result f32[32, 32] %" << id << " preallocated\n";
    if (term > 0)
      text << '%' << id + 2 << " = Add f32[32, 32] %" << id - 1 << " %" << id + 1 << '\n';
    id += term > 0 ? 3 : 2;
  }
  return programOf(text.str());
}

TEST(ProductSums, TheHeadersExampleIsTrue) {
  const auto [before, after] = exampleIn("product_sums.h");
  const Rewritten program = sumOfProducts(4, 2);
  EXPECT_EQ(formulaOf(program), before);
  EXPECT_EQ(formulaOf(joinProductSums(program)),
            std::regex_replace(after, std::regex("\n +"), " "));
}

TEST(ProductSums, FewOrDeepProductsStayApart) {
  for (const Rewritten& program : {sumOfProducts(3, 2), sumOfProducts(4, 16)}) {
    EXPECT_EQ(toString(joinProductSums(program).graph), toString(program.graph));
  }
}

}  // namespace
}  // namespace weft::testing
