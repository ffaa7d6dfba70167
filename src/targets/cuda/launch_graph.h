#pragma once

#include "targets/cuda/gpu.h"

namespace weft::cuda {

/// One stretch of a plan's launches. From the second time that it has the same kernels, it is a
/// CUDA graph, in which only the launches whose addresses or scalars have changed are set again.
class LaunchGraph : Immovable {
 public:
  explicit LaunchGraph(const Gpu& gpu) : gpu_(gpu) {}
  ~LaunchGraph() { forget(); }  // NOLINT(bugprone-exception-escape): the driver is open.

  void run(std::vector<Command> commands);

  /// Of all graphs in this process.
  static int64_t launchCount();

 private:
  void build();
  void update(std::vector<Command>& commands);
  void forget();

  const Gpu& gpu_;
  std::vector<Command> last_;
  void* graph_ = nullptr;
  void* instance_ = nullptr;
  std::vector<void*> nodes_;
};

}  // namespace weft::cuda
