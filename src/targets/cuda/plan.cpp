#include "targets/cuda/plan.h"

#include "runtime/run/plan_builder.h"
#include "targets/cuda/batches.h"
#include "targets/cuda/code.h"
#include "targets/cuda/launch.h"

namespace weft::cuda {
namespace {

void submit(Run& run, Queue& queue) {
  try {
    queue.submit();
  } catch (...) {
    run.discardValues();
    throw;
  }
  run.restartClock();
}

/// A library call that joins the queue if it has been captured, and else comes after it.
class QueuedCall final : public CallStep {
 public:
  void run(Run& run) const override {
    auto& queue = run.stream<Queue>();
    if (enqueue(run, queue)) return;
    submit(run, queue);
    CallStep::run(run);
  }

 private:
  /// Only a call that is given the memory for all its results can be captured.
  bool enqueue(const Run& run, Queue& queue) const {
    const Graph& graph = run.graph();
    const std::vector<NodeId> results = resultsOf(graph, call);
    if (results.empty() || memory.destinations.size() != results.size()) return false;
    std::vector<CallGraphs::Operand> operands;
    for (const NodeId id : graph.operands(call))
      operands.push_back({run.addresses()[id], graph.byteCount(id), /*is_result=*/false});
    for (const NodeId id : results)
      operands.push_back({run.addresses()[id], graph.byteCount(id), /*is_result=*/true});
    return queue.addCall(call, run.libraryCall(call), operands, run.trace().is_awaited());
  }
};

class GpuPlan final : public Plan {
 public:
  GpuPlan(const PlanRequest& request, Gpu& gpu, Graphs& graphs) : gpu_(gpu), graphs_(graphs) {
    fixtures_.serial = graphs.plan_count++;
    PlanBuilder builder(request, *this);
    for (Batch& batch : batchesOf(builder.schedule())) {
      const Step& step = builder.add(batch.steps, [&] { return stepFor(batch, request.kernels); });
      ensure(batch.program || step.is_library_call, "a GPU has no routines");
      const auto may_copy = [&](const Destination& to) {
        return step.is_library_call || to.base != kNoNode;
      };
      if (std::ranges::any_of(step.memory.destinations, may_copy)) {
        fixtures_.copier = requestCopier(request.kernels, gpu);
      }
    }
    builder.finish();
  }

  void run(Run& run) const override {
    Queue queue(gpu_, fixtures_, graphs_, run.trace().is_deterministic);
    try {
      follow(run, queue);
    } catch (...) {
      // The steps before the one that failed count as done.
      submit(run, queue);
      throw;
    }
  }

 private:
  std::unique_ptr<Step> stepFor(Batch& batch, KernelCache& cache) {
    if (!batch.program) return std::make_unique<QueuedCall>();
    fixtures_.check_count += std::ssize(batch.nests[0].checks);
    return std::make_unique<Launch>(cache, gpu_, std::move(*batch.program), std::move(batch.nests));
  }

  /// Kernels report through flags, and reading those waits for the GPU. That is put off until work
  /// comes that cannot be undone, or that bad data could harm.
  void follow(Run& run, Queue& queue) const {
    for (size_t number = 0;; ++number) {
      const bool is_end = number == steps.size();
      const bool is_fallible_call =
          !is_end && steps[number]->is_library_call && program.graph.mayFail(steps[number]->call);
      const bool needs_verdict =
          queue.hasOpenChecks() && (number == first_safe_step || is_fallible_call);
      if (is_end || needs_verdict || queue.isFull()) submit(run, queue);
      if (needs_verdict) queue.verifyChecks();
      if (is_end) return;
      run.perform(number, queue);
    }
  }

  Gpu& gpu_;
  Graphs& graphs_;
  Fixtures fixtures_;
};

}  // namespace

std::unique_ptr<Plan> planFor(const PlanRequest& request, Gpu& gpu, Graphs& graphs) {
  return std::make_unique<GpuPlan>(request, gpu, graphs);
}

}  // namespace weft::cuda
