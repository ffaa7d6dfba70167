#include "passes/narrow_weights.h"

#include "ir/contraction.h"
#include "tests/passes/examples.h"

namespace weft::testing {
namespace {

/// The call that a product becomes, if its weight is `formula` of some codes in groups of 32, and
/// of their zero points and scales.
template <typename Formula>
std::string callFor(DType code_type, Formula formula) {
  Graph graph;
  const auto input = [&](DType type, const Ints& sizes) {
    return Expr(graph, graph.add(Op::Input, type, sizes, {}, Ints{graph.size()}));
  };
  const Expr x = input(DType::F32, {2, 64});
  const Expr codes = input(code_type, {4, 2, 32});
  const Expr zeros = input(DType::I8, {4, 2, 1});
  const Expr weight = formula(codes, zeros, input(DType::BF16, {4, 2, 1}));
  const NodeId result =
      contract(x, weight, {Layout::rowMajor({1, 2, 64}), Layout::rowMajor({1, 4, 64})}).id();
  return toString(keepWeightsNarrow({graph, {result}}).graph, result - 1);
}

Expr inBfloat16(Expr codes, Expr zeros, Expr scales) {
  const auto rounded = [](Expr x) { return x.to(DType::BF16).to(DType::F32); };
  return (rounded(rounded(codes) - rounded(zeros)) * scales.to(DType::F32)).to(DType::BF16);
}

TEST(NarrowWeights, TheHeadersExampleIsTrue) {
  const auto [before, after] = exampleIn("narrow_weights.h");
  const std::string expected = before.substr(0, before.find("%6 =")) + after;
  EXPECT_EQ(toString(keepWeightsNarrow(programOf(before)).graph, 6),
            toString(parseGraph(expected), 6));
}

TEST(NarrowWeights, GroupsAreFoundAndExactRoundingsDropped) {
  const std::string call = callFor(DType::I8, inBfloat16);
  EXPECT_NE(call.find("ContractCodes f32[] %0 %1 %2 %3 left [1, 2, 2, 32]"), std::string::npos)
      << call;
  EXPECT_TRUE(
      call.ends_with("then Sub [1, 4, 2] strides [0, 2, 1] offset 0 rounded f32 "
                     "then Mul [1, 4, 2] strides [0, 2, 1] offset 0 rounded bf16"))
      << call;
}

TEST(NarrowWeights, ADifferenceOfNineBitsIsRounded) {
  EXPECT_NE(callFor(DType::U8, inBfloat16).find("rounded bf16 then Mul"), std::string::npos);
}

TEST(NarrowWeights, WiderCodesAreLeftAlone) {
  EXPECT_NE(callFor(DType::I16, inBfloat16).find("= Contract f32"), std::string::npos);
}

}  // namespace
}  // namespace weft::testing
