#include "targets/cuda/batches.h"

#include <algorithm>

namespace weft::cuda {

std::vector<Batch> batchesOf(const Schedule& schedule) {
  const Graph& graph = schedule.program.graph;
  std::vector<Batch> batches;
  // The number, from 1, of the last batch that read or wrote each value.
  std::vector<size_t> readers(graph.size());
  std::vector<size_t> writers(graph.size());
  // That of the last batch, if more steps may join it.
  std::string open_key;
  for (size_t s = 0; s < schedule.steps.size(); ++s) {
    const ScheduledStep& step = schedule.steps[s];
    if (step.isCall()) {
      batches.push_back({{s}});
      open_key.clear();
      continue;
    }
    LoopNest nest = buildLoopNest(graph, step.group);
    Program program(nest);
    const std::string key = mayFail(graph, step) ? "" : program.key();
    const std::vector<NodeId> reads = readsOf(graph, step);
    const std::vector<Destination>& destinations = schedule.memory[s].destinations;
    const auto is_being_written = [&](NodeId id) { return writers[id] == batches.size(); };
    const auto takes_what_is_being_read = [&](const Destination& destination) {
      return destination.donor != kNoNode && readers[destination.donor] == batches.size();
    };
    if (key.empty() || key != open_key ||
        std::ssize(batches.back().steps) >= program.batchCapacity() ||
        std::ranges::any_of(reads, is_being_written) ||
        std::ranges::any_of(destinations, takes_what_is_being_read)) {
      batches.push_back({.program = std::move(program)});
      open_key = key;
    }
    batches.back().steps.push_back(s);
    batches.back().nests.push_back(std::move(nest.arguments));
    for (const NodeId id : reads) readers[id] = batches.size();
    for (const Destination& destination : destinations) writers[destination.node] = batches.size();
  }
  return batches;
}

}  // namespace weft::cuda
