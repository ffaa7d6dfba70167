#include "targets/cpu/target.h"

#include "runtime/run/control_steps.h"
#include "runtime/run/plan_builder.h"
#include "support/system_memory.h"
#include "targets/cpu/launch.h"
#include "targets/cpu/plan.h"
#include "targets/cpu/preparation.h"

namespace weft::cpu {
namespace {

std::unique_ptr<Plan::Step> planStep(Target& target, const PlanRequest& request,
                                     const Rewritten& program, const ScheduledStep& step) {
  KernelCache& cache = request.kernels;
  const Graph& graph = program.graph;
  if (!step.isCall()) return std::make_unique<Launch>(cache, buildLoopNest(graph, step.group));
  if (isControlFlow(graph[step.call].op))
    return planControlFlow(target, request, program, step.call);
  switch (graph[step.call].op) {
    case Op::Call: return std::make_unique<CallStep>();
    case Op::Contract:
    case Op::ContractCodes: return planContraction(cache, graph, step);
    case Op::MultiplySparse: return planSparseProduct(cache, graph, step);
    case Op::ContractGroups: return planGroupedProduct(cache, graph, step.call);
    case Op::Append: return planAppend(graph, step.call);
    default: return planAttention(cache, graph, step.call);
  }
}

DType factorType(DType left, DType right) {
  // Lowerings ask at each product.
  static const auto types = [] {
    std::array<std::array<DType, kDTypeCount>, kDTypeCount> table{};
    for (const DType a : {DType::U8, DType::I8, DType::F16, DType::BF16, DType::F32, DType::F64}) {
      for (const DType b : isFloat(a) ? std::array{a, a} : std::array{DType::U8, DType::I8})
        table[static_cast<size_t>(a)][static_cast<size_t>(b)] = dotFor(a, b).left;
    }
    return table;
  }();
  return types[static_cast<size_t>(left)][static_cast<size_t>(right)];
}

class CpuTarget final : public Target {
 public:
  explicit CpuTarget(const Host& host)
      : Target({.shares_host_memory = true,
                .survives_fork = true,
                .generates_products = true,
                .min_generated_products = 16384,
                .factor_type = factorType,
                .scatters_in_order = true,
                .scans_long_rows = true,
                .runs_control_flow = true}),
        host_(host) {
    open(0);
  }

  DeviceFacts facts(int /*device*/) const override {
    return {.name = fieldOf("/proc/cpuinfo", "model name").value_or(processor_.name),
            .processors = host_.threadCount(),
            .description = processor_.name + ", with " +
                           std::to_string(8 * processor_.vectorBytes()) + "-bit vectors"};
  }

  std::unique_ptr<Plan> plan(const PlanRequest& request) override {
    auto plan = std::make_unique<CpuPlan>();
    PlanBuilder builder(request, *plan);
    const Schedule& schedule = builder.schedule();
    for (size_t s = 0; s < schedule.steps.size(); ++s) {
      builder.add({&s, 1},
                  [&] { return planStep(*this, request, schedule.program, schedule.steps[s]); });
    }
    Preparation preparation = findPreparation(schedule, plan->steps);
    builder.finish();
    plan->served = std::move(preparation.served);
    plan->packed_inputs = std::move(preparation.packed_inputs);
    std::erase_if(plan->inputs,
                  [&](NodeId id) { return std::ranges::binary_search(plan->packed_inputs, id); });
    plan->arrange();
    return plan;
  }

  std::string fingerprint() const override {
    return processor_.triple + ' ' + processor_.name + ' ' + processor_.features;
  }

 private:
  MemoryPool& openMemory(int /*device*/) override { return HostPool::instance(); }

  const Host& host_;
  const Processor& processor_ = Processor::host();
};

}  // namespace

std::unique_ptr<Target> makeTarget(const Host& host) { return std::make_unique<CpuTarget>(host); }

}  // namespace weft::cpu
