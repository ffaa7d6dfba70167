#include "runtime/run/runner.h"

#include "runtime/run/recovery.h"
#include "runtime/run/run.h"
#include "runtime/run/splitting.h"

namespace weft {
namespace {

/// After each of them, the rest of a trace is planned again.
constexpr int kMaxSparingFailures = 8;

}  // namespace

std::optional<Runner::Error> Runner::attempt(Trace& trace, Metrics* metrics) {
  std::shared_ptr<const Plan> plan;
  std::optional<Run> run;
  try {
    std::vector<NodeId> outputs;
    outputs.reserve(trace.outputs.size());
    for (const Trace::Output& output : trace.outputs) outputs.push_back(output.node);
    plan = plans_.planFor(trace, outputs);
    std::optional<Stopwatch> stopwatch;
    if (metrics != nullptr) stopwatch.emplace(*metrics, Counter::ExecuteNanoseconds);
    run.emplace(*plan, trace, host_, *target_.memoryOf(trace.device), metrics)();
    return std::nullopt;
  } catch (...) {
    if (!run) return Error{std::current_exception(), trace.graph.size() - 1};
    return Error{std::current_exception(), run->blamed(), /*has_plan=*/true, run->isCommitted()};
  }
}

void Runner::run(Trace& trace) {
  dropFailedWork(trace);
  // Steps are not in program order, so what is left may fail in its turn. The earliest error wins.
  for (int failures = 0; trace.graph.size() > 0 && !host_.is_closing;) {
    const std::optional<Error> outcome = attempt(trace, &metrics_);
    if (!outcome || host_.is_closing) return;
    const auto& [error, node, has_plan, is_committed] = *outcome;
    if (is_committed) {
      abandonUnfinished(trace, node, error, host_);
      return;
    }
    const std::shared_ptr<Failure> earlier = trace.callerOf(node).failure();
    const bool follows_failure = earlier && earlier->moment <= trace.momentOf(node);
    if (!has_plan || (host_.isOutOfMemory(error) && !follows_failure)) {
      if (std::optional<Trace> head = splitOffFirstHalf(trace)) {
        run(*head);
        head.reset();
        dropFailedWork(trace);
        continue;
      }
    }
    const NodeId size = trace.graph.size();
    rewind(trace, node, error, host_, /*drops_all=*/++failures > kMaxSparingFailures);
    if (trace.graph.size() == size) {
      abandonUnfinished(trace, node, error, host_);
      return;
    }
  }
}

std::optional<std::vector<Memory>> Runner::evaluate(const Trace& trace, NodeSpan nodes) {
  // The original still holds the inputs, so none is overwritten.
  Trace probe{trace.graph, trace.scalars, trace.inputs, trace.calls, trace.checks};
  probe.operators = trace.operators;
  probe.device = trace.device;
  probe.site = trace.site;
  for (const NodeId id : nodes) {
    probe.outputs.push_back({.node = id, .buffer = std::make_shared<Buffer>()});
  }
  if (attempt(probe, nullptr)) return std::nullopt;
  std::vector<Memory> values;
  values.reserve(nodes.size());
  for (const Trace::Output& output : probe.outputs) values.push_back(output.buffer->memory);
  return values;
}

}  // namespace weft
