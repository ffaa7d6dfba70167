#include "targets/cuda/launch_graph.h"

#include <algorithm>
#include <atomic>
#include <utility>

#include "targets/cuda/driver.h"

namespace weft::cuda {
namespace {

std::atomic<int64_t> graph_launches = 0;

/// The driver copies the parameter, which `parameter` has to point to until then.
KernelNode nodeOf(const Command& command, void** parameter) {
  return {command.function.get(),
          {command.blocks, 1, 1},
          {command.threads, 1, 1},
          command.shared_bytes,
          parameter};
}

}  // namespace

int64_t LaunchGraph::launchCount() { return graph_launches; }

void LaunchGraph::run(std::vector<Command> commands) {
  const Gpu::Current current(gpu_);
  if (!std::ranges::equal(commands, last_, {}, &Command::function, &Command::function)) {
    forget();
    for (const Command& command : commands) gpu_.launch(command);
    last_ = std::move(commands);
    return;
  }
  try {
    if (instance_ == nullptr) {
      last_ = std::move(commands);
      build();
    } else {
      update(commands);
    }
  } catch (...) {
    forget();
    throw;
  }
  expect(driver().launchInstance(instance_, nullptr), "launch a graph");
  ++graph_launches;
}

void LaunchGraph::build() {
  expect(driver().createGraph(&graph_, 0), "make a graph");
  nodes_.resize(last_.size());
  for (size_t i = 0; i < last_.size(); ++i) {
    // A chain, since launches share blocks of memory that the plan does not know to be the same.
    void* const* previous = i > 0 ? &nodes_[i - 1] : nullptr;
    const size_t count = i > 0 ? 1 : 0;
    void* parameter = last_[i].words.data();
    const KernelNode node = nodeOf(last_[i], &parameter);
    expect(last_[i].graph != nullptr
               ? driver().addChild(&nodes_[i], graph_, previous, count, last_[i].graph)
               : driver().addNode(&nodes_[i], graph_, previous, count, &node),
           "make a graph");
  }
  expect(driver().instantiate(&instance_, graph_, 0), "make a graph");
}

/// Launches of the graph that are under way keep what they had.
void LaunchGraph::update(std::vector<Command>& commands) {
  for (size_t i = 0; i < commands.size(); ++i) {
    if (commands[i] == last_[i]) continue;
    last_[i] = std::move(commands[i]);
    void* parameter = last_[i].words.data();
    const KernelNode node = nodeOf(last_[i], &parameter);
    expect(driver().updateNode(instance_, nodes_[i], &node), "update a graph");
  }
}

void LaunchGraph::forget() {
  const Gpu::Current current(gpu_);
  if (instance_ != nullptr) driver().destroyInstance(std::exchange(instance_, nullptr));
  if (graph_ != nullptr) driver().destroyGraph(std::exchange(graph_, nullptr));
  last_.clear();
}

}  // namespace weft::cuda
