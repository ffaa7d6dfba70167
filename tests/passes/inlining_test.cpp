#include "passes/inlining.h"

#include "tests/passes/examples.h"

namespace weft::testing {
namespace {

std::string addressText(const Affine& address) {
  std::string text = address.offset == 0 ? "" : std::to_string(address.offset);
  for (size_t d = 0; d < address.strides.size(); ++d) {
    if (address.strides[d] == 0) continue;
    if (!text.empty()) text += " + ";
    if (address.strides[d] != 1) text += std::to_string(address.strides[d]) + " * ";
    text += 'i' + std::to_string(d);
  }
  return text;
}

std::string inlined(std::string_view text) {
  const Rewritten program = programOf(text);
  std::vector<Placement> placements = placeValues(program.graph, program.outputs);
  std::ostringstream out;
  for (const Stage& stage : buildStages(program.graph, placements)) {
    out << textOf(stage.loops) << ":\n";
    ValueId id = 0;
    for (const Instruction& code : stage.body.code) {
      out << "  v" << id++ << " = " << nameOf(code.op);
      if (code.address >= 0)
        out << " %" << code.node() << '[' << addressText(stage.body.addressOf(code)) << ']';
      for (const ValueId operand : code.operands) {
        if (operand != kNoValue) out << " v" << operand;
      }
      out << '\n';
    }
  }
  return out.str();
}

TEST(Inlining, TheHeadersExampleIsTrue) {
  const auto [before, after] = exampleIn("inlining.h");
  EXPECT_EQ(inlined(before), after);
}

TEST(Inlining, ALoopIsSplitWhereItCrossesADimension) {
  EXPECT_EQ(inlined(R"(
    %0 = Input f32[4, 8] slot 0
    %1 = View f32[8, 4] %0 strides [1, 8] offset 0
    %2 = View f32[32] %1 strides [1] offset 0)"),
            "for i0 < 8, i1 < 4:\n"
            "  v0 = Load %0[i0 + 8 * i1]\n"
            "  v1 = Store %2[4 * i0 + i1] v0\n");
}

TEST(Inlining, AValueGetsAStageWhereNoSplitHelps) {
  EXPECT_EQ(inlined(R"(
    %0 = Input f32[4, 8] slot 0
    %1 = View f32[8, 4] %0 strides [1, 8] offset 0
    %2 = View f32[31] %1 strides [1] offset 1)"),
            "for i0 < 8, i1 < 4:\n"
            "  v0 = Load %0[i0 + 8 * i1]\n"
            "  v1 = Store %1[4 * i0 + i1] v0\n"
            "for i0 < 31:\n"
            "  v0 = Load %1[1 + i0]\n"
            "  v1 = Store %2[i0] v0\n");
}

}  // namespace
}  // namespace weft::testing
