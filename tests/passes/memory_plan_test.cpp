#include "passes/memory_plan.h"

#include "tests/passes/examples.h"

namespace weft::testing {
namespace {

std::string planned(std::string_view text) {
  const Rewritten program = programOf(text);
  std::ostringstream out;
  for (const StepMemory& step : planMemory(program.graph, program.outputs, stepsOf(program))) {
    out << "writes";
    for (const Destination& destination : step.destinations) {
      out << " %" << destination.node;
      if (destination.donor != kNoNode) out << " over %" << destination.donor;
    }
    if (!step.releases.empty()) out << ", frees";
    for (const NodeId released : step.releases) out << " %" << released;
    out << '\n';
  }
  return out.str();
}

TEST(MemoryPlan, TheHeadersExampleIsTrue) {
  const auto [before, after] = exampleIn("memory_plan.h");
  EXPECT_EQ(planned(before), after);
}

TEST(MemoryPlan, AValueLivesUntilItsLastReader) {
  EXPECT_EQ(planned(exampleIn("memory_plan.h").before + "%4 = Add f32[8] %0 %3"),
            "writes %1\n"
            "writes %3, frees %1\n"
            "writes %4 over %0, frees %0 %3\n");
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
