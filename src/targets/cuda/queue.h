#pragma once

#include "runtime/run/run.h"
#include "targets/cuda/call_graphs.h"
#include "targets/cuda/launch_graph.h"

namespace weft::cuda {

/// What the runs of one plan on a GPU share.
struct Fixtures {
  /// Unique to the plan.
  size_t serial = 0;
  int64_t check_count = 0;
  /// Null if no step has to start from a copy, or may have its operands staged.
  KernelCache::Code copier;
};

/// What is kept from earlier runs of plans.
struct Graphs {
  /// Weighed by their launches, since each holds memory on the GPU.
  static constexpr size_t kMaxLaunches = 8192;

  LruCache<LaunchGraph> stretches{kMaxLaunches};
  CallGraphs calls;
  size_t plan_count = 0;
};

/// The launches of one run of a plan. They are gathered until something else has to use the GPU, so
/// that each stretch of them can be replayed as a graph.
class Queue final : public Run::Stream, Immovable {
 public:
  Queue(Gpu& gpu, const Fixtures& fixtures, Graphs& graphs, bool is_deterministic);
  /// What has not been submitted never runs.
  ~Queue() override { gpu_.releaseBlocks(); }

  Gpu& gpu() const { return gpu_; }
  bool isDeterministic() const { return is_deterministic_; }
  void add(Command command);
  /// Gives a destination the contents of its base.
  void addCopy(std::byte* to, const std::byte* from, const Destination& destination);
  /// Returns false if the call has to be run instead. See `CallGraphs::commandFor`.
  bool addCall(NodeId node, LibraryCall& call, std::span<CallGraphs::Operand> operands,
               bool may_capture);
  /// The address of a flag for each of the Check nodes `checks`.
  int64_t flagsFor(NodeSpan checks);

  /// Whether holding back any more would leave the GPU idle, or tie up much memory.
  bool isFull();
  void submit();
  bool hasOpenChecks() const { return passed_checks_ < checks_.size(); }
  /// Waits for the checks that have been submitted, and throws the earliest that failed.
  void verifyChecks();

 private:
  std::string keyOf(size_t part) const;

  Gpu& gpu_;
  /// For the library calls too: cuBLAS warns on a thread that has no context.
  Gpu::Current current_{gpu_};
  const Fixtures& fixtures_;
  Graphs& graphs_;
  bool is_deterministic_;
  std::vector<Command> commands_;
  size_t stretches_ = 0;
  Memory flags_;
  /// One for each flag in use.
  std::vector<NodeId> checks_;
  size_t passed_checks_ = 0;
};

}  // namespace weft::cuda
