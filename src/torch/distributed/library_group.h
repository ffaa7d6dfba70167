#pragma once

#include "support/task_queue.h"
#include "torch/distributed/collective.h"

namespace weft::aten {

/// A group of the library's own backend, such as NCCL. It takes tensors in the device's memory, and
/// works on a stream of its own, which starts each collective after the device's earlier work.
class LibraryGroup : Immovable {
 public:
  LibraryGroup(c10::intrusive_ptr<c10d::Backend> backend, std::vector<std::string> device_names)
      : backend(std::move(backend)), device_names_(std::move(device_names)) {}

  /// False if ranks share a device, which NCCL refuses. The first call ties the group to the
  /// current device, and waits for the peers to name theirs through `gloo`.
  bool connect(c10d::Backend& gloo);

  /// Starts a collective between tensors that own no memory, and holds `memory` for as long as they
  /// need it. It calls `end` once the work has ended. Returns what puts the device's later work
  /// after it, which does not block.
  std::function<void()> start(const Collective::Start& collective, const at::Tensor& input,
                              const at::Tensor& output, std::vector<Memory> memory, Ending end);

  const c10::intrusive_ptr<c10d::Backend> backend;

 private:
  std::vector<std::string> device_names_;
  std::optional<bool> is_usable_;
  c10::Device place_ = at::kCPU;
  /// NCCL's futures are complete at once, so a thread asks each work in turn.
  TaskQueue watcher_;
};

}  // namespace weft::aten
