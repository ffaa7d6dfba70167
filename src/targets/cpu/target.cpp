#include "targets/cpu/target.h"

#include "runtime/run/plan_builder.h"
#include "support/system_memory.h"
#include "targets/cpu/launch.h"
#include "targets/cpu/tiles/routine.h"

namespace weft::cpu {
namespace {

struct CpuPlan final : Plan {
  void run(Run& run) const override {
    Team team(run.host(), run.trace().has_head_start);
    const auto is_generated = [&](size_t s) {
      return s < steps.size() && !steps[s]->is_library_call;
    };
    for (size_t next = 0; next < steps.size();) {
      run.perform(next++, team);
      // A library call needs the threads for itself.
      if (!team.isWanted() || !is_generated(next) || !is_generated(next + 1)) continue;
      team.gatherFor([&] {
        while (is_generated(next)) run.perform(next++, team);
      });
    }
  }
};

std::unique_ptr<Plan::Step> planStep(KernelCache& cache, const Graph& graph, const Step& step) {
  if (!step.isCall()) return std::make_unique<Launch>(cache, buildLoopNest(graph, step.group));
  switch (graph[step.call].op) {
    case Op::Call: return std::make_unique<CallStep>();
    case Op::Contract: return planContraction(cache, graph, step);
    case Op::MultiplySparse: return planSparseProduct(cache, graph, step);
    default: return planAttention(cache, graph, step.call);
  }
}

class CpuTarget final : public Target {
 public:
  explicit CpuTarget(const Host& host)
      : Target({.shares_host_memory = true,
                .survives_fork = true,
                .generates_products = true,
                // Tiles widen them, and so lose to a library where the processor need not.
                .generates_bfloat16_products =
                    Processor::host().features.find("+avx512bf16") == std::string::npos,
                .scatters_in_order = true,
                .scans_long_rows = true}),
        host_(host) {
    open(0);
  }

  DeviceFacts facts(int /*device*/) const override {
    return {.name = fieldOf("/proc/cpuinfo", "model name").value_or(processor_.name),
            .processors = host_.threadCount(),
            .description = processor_.name + ", with " +
                           std::to_string(8 * processor_.vector_bytes) + "-bit vectors"};
  }

  std::unique_ptr<Plan> plan(const PlanRequest& request) override {
    auto plan = std::make_unique<CpuPlan>();
    PlanBuilder builder(request, *plan);
    const Schedule& schedule = builder.schedule();
    for (size_t s = 0; s < schedule.steps.size(); ++s) {
      builder.add({&s, 1}, [&] {
        return planStep(request.kernels, schedule.program.graph, schedule.steps[s]);
      });
    }
    builder.finish();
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
