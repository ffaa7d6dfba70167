// A target that takes whole graphs, as one that hands them to another compiler would.

#include "runtime/run/run.h"
#include "tests/runtime/fixture.h"

namespace weft::testing {
namespace {

/// Computes all of a graph of floats, one element at a time.
struct Interpreting final : Plan::Step {
  void run(Run& run) const override {
    const Graph& graph = run.graph();
    std::vector<float> values(graph.size());
    for (int64_t i = 0; i < graph.elementCount(memory.destinations[0].node); ++i) {
      const auto element = [&](NodeId id) {
        return reinterpret_cast<float*>(run.addresses()[id]) + i;
      };
      for (NodeId id = 0; id < graph.size(); ++id) {
        const auto operand = [&](size_t k) { return values[graph.operands(id)[k]]; };
        switch (graph[id].op) {
          case Op::Input: values[id] = *element(id); break;
          case Op::Cast: values[id] = operand(0); break;
          case Op::Add: values[id] = operand(0) + operand(1); break;
          case Op::Mul: values[id] = operand(0) * operand(1); break;
          case Op::Less: values[id] = operand(0) < operand(1) ? 1 : 0; break;
          case Op::Check:
            if (operand(0) != 0) throw FailedCheck{id, static_cast<int64_t>(operand(1))};
            break;
          default:
            throw std::runtime_error("it cannot interpret " + std::string(nameOf(graph[id].op)));
        }
      }
      for (const Destination& output : memory.destinations)
        *element(output.node) = values[output.node];
    }
  }
};

struct WholePlan final : Plan {
  void run(Run& run) const override {
    Run::Context context;
    for (size_t number = 0; number < steps.size(); ++number) run.perform(number, context);
  }
};

class WholeGraphTarget final : public Target {
 public:
  WholeGraphTarget() : Target({}) { open(0); }

  DeviceFacts facts(int /*device*/) const override { return {"an interpreter"}; }
  std::string fingerprint() const override { return {}; }

  std::unique_ptr<Plan> plan(const PlanRequest& request) override {
    const Graph& graph = request.trace.graph;
    auto plan = std::make_unique<WholePlan>();
    plan->program = {graph, {request.outputs.begin(), request.outputs.end()}};
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (graph[id].op == Op::Input) plan->inputs.push_back(id);
    }
    if (request.outputs.empty()) return plan;
    Plan::Step& step = *plan->steps.emplace_back(std::make_unique<Interpreting>());
    step.first_node = 0;
    step.cost = &request.metrics.kernelCost("the whole graph");
    for (const NodeId id : request.outputs)
      step.memory.destinations.push_back({id, graph.byteCount(id)});
    plan->first_safe_step = 1;
    return plan;
  }

 private:
  MemoryPool& openMemory(int /*device*/) override { return HostPool::instance(); }
};

class WholeGraphTest : public RuntimeTest {
 protected:
  WholeGraphTest() : RuntimeTest(std::make_unique<Host>(), std::make_unique<WholeGraphTarget>()) {}
};

TEST_F(WholeGraphTest, ItsPlansAreKeptAndNeedNoPass) {
  for (int round = 0; round < 3; ++round) {
    Storage& doubled = apply(counting(3), {3}, [](Expr x) { return x + x; });
    EXPECT_EQ(values(apply(doubled, {3}, [](Expr x) { return x * x; })),
              (std::vector<float>{0, 4, 16}));
  }
  EXPECT_EQ(runtime.metrics[Counter::PlansBuilt], 1);
  EXPECT_EQ(runtime.metrics[Counter::KernelsLaunched], 3);
  EXPECT_EQ(runtime.metrics[Counter::KernelsCompiled], 0);
}

TEST_F(WholeGraphTest, AFailedCheckUndoesOnlyWhatFollowsIt) {
  Storage& x = counting(4);
  apply(x, {4}, [](Expr value) { return value + value; }, &x);
  apply(
      x, {4},
      [](Expr value) {
        check(value + value < value * value, value);
        return value * value;
      },
      &x);
  try {
    runtime.waiter.synchronize();
    FAIL();
  } catch (const std::out_of_range& error) {
    EXPECT_STREQ(error.what(), "4 is bad (a test)");
  }
  EXPECT_EQ(values(x), (std::vector<float>{0, 2, 4, 6}));
}

}  // namespace
}  // namespace weft::testing
