#include "runtime/planner.h"

#include <algorithm>

#include "codegen/llvm/fingerprint.h"
#include "ir/bytes.h"
#include "ir/printer.h"
#include "passes/pipeline.h"
#include "runtime/debug.h"

namespace weft {
namespace {

/// A plan is weighed by its key, and takes about as much again.
constexpr size_t kPlanCacheBytes = size_t{32} << 20;
constexpr size_t kPlanOverhead = 1024;
constexpr size_t kKernelCacheEntries = 8192;

void reportCompile(const Kernel& kernel) {
  if (!isDebugging(DebugLevel::Compiles)) return;
  debugPrint("compiling a kernel of " + std::to_string(kernel.code.size()) + " instructions" +
             (isDebugging(DebugLevel::Code) ? "\n" + toString(kernel) : ""));
}

}  // namespace

Planner::Planner(Host& host, Metrics& metrics, std::filesystem::path cache_folder)
    : host_(host),
      metrics_(metrics),
      plans_(kPlanCacheBytes),
      kernels_(kKernelCacheEntries),
      disk_(std::move(cache_folder), cpu::generatorFingerprint()) {}

std::shared_ptr<const Plan> Planner::planFor(const Graph& graph, NodeSpan outputs) {
  std::string key = graph.key();
  appendToKey(key, outputs);
  if (std::shared_ptr<const Plan> known = plans_.find(key)) return known;

  const Stopwatch stopwatch(metrics_, Counter::CompileNanoseconds);
  if (isDebugging(DebugLevel::Code)) debugPrint("planning\n" + toString(graph));
  auto plan = std::make_shared<const Plan>(build(graph, outputs));
  metrics_.add(Counter::PlansBuilt);
  const size_t weight = key.size() + kPlanOverhead;
  plans_.insert(std::move(key), plan, weight);
  return plan;
}

Plan Planner::build(const Graph& graph, NodeSpan outputs) {
  Schedule schedule = weft::schedule(graph, outputs);
  std::vector<LoopNest> nests;
  for (const Step& step : schedule.steps) {
    if (!step.isCall()) nests.push_back(buildLoopNest(step.group));
  }
  std::vector<Code> codes = compile(nests);

  Plan plan;
  plan.inputs = std::move(schedule.inputs);
  size_t next_kernel = 0;
  for (size_t s = 0; s < schedule.steps.size(); ++s) {
    const Step& step = schedule.steps[s];
    plan.steps.push_back({.call = step.call, .memory = std::move(schedule.memory[s])});
    if (mayFail(graph, step)) plan.first_safe_step = s + 1;
    if (step.isCall()) continue;
    plan.steps.back().launch.emplace(std::move(nests[next_kernel]), std::move(codes[next_kernel]));
    ++next_kernel;
  }
  return plan;
}

std::vector<Planner::Code> Planner::compile(const std::vector<LoopNest>& nests) {
  std::vector<Code> codes(nests.size());
  // For each kernel that is missing, the nests that want it.
  std::map<std::string, std::vector<size_t>> missing;
  for (size_t n = 0; n < nests.size(); ++n) {
    std::string key = nests[n].kernel.key();
    codes[n] = kernels_.find(key);
    if (!codes[n]) missing[std::move(key)].push_back(n);
  }

  std::vector<const std::vector<size_t>*> jobs;
  jobs.reserve(missing.size());
  for (const auto& [key, wanted_by] : missing) jobs.push_back(&wanted_by);
  parallelFor(host_, std::ssize(jobs), [&](int64_t job) {
    const Code code = load(nests[jobs[job]->front()].kernel);
    for (const size_t n : *jobs[job]) codes[n] = code;
  });
  for (const auto& [key, wanted_by] : missing) kernels_.insert(key, codes[wanted_by[0]], 1);
  return codes;
}

Planner::Code Planner::load(const Kernel& kernel) {
  const std::string object = disk_.findOrMake("loop nest " + kernel.key(), [&] {
    reportCompile(kernel);
    metrics_.add(Counter::KernelsCompiled);
    return cpu::objectOf(kernel);
  });
  return std::make_shared<const cpu::CompiledKernel>(kernel, object);
}

}  // namespace weft
