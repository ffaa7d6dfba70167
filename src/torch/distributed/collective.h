#pragma once

#include <c10/util/Synchronized.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "runtime/run/transfer.h"

namespace weft::aten {

class LibraryGroup;
struct PendingCopies;

/// One group's way to its peers. Only the executor starts work on it, and so in program order.
struct Communicator {
  /// Gloo.
  c10::intrusive_ptr<c10d::Backend> transport;
  /// It may be null.
  std::shared_ptr<LibraryGroup> library;
  /// Whether a transfer has. Gloo's threads set it, and must not own the rest.
  std::shared_ptr<std::atomic<bool>> has_failed = std::make_shared<std::atomic<bool>>(false);
  /// Once this rank has skipped a collective, later ones would pair with the wrong ones of its
  /// peers.
  std::atomic<bool> is_aborted = false;
  /// Of collectives that may not have been waited for.
  c10::Synchronized<std::vector<std::weak_ptr<PendingCopies>>> pending_copies;
};

/// One collective, send or receive, on flat tensors of PyTorch's own.
struct Collective {
  struct Started {
    c10::intrusive_ptr<c10d::Work> work;
    /// Completes the output, after the work.
    std::function<void()> last_step;
    /// What the work reads. `startThrough` sets it.
    at::Tensor input;
  };
  /// Must not write to the input. Either tensor may be undefined.
  using Start = std::function<Started(c10d::Backend&, at::Tensor input, at::Tensor output)>;

  // A `root` is a rank in the group.
  static Collective broadcast(int64_t root);
  /// Without a root, every rank gets the result.
  static Collective reduce(const c10d::ReduceOp& op, at::ScalarType type,
                           std::optional<int64_t> root = {});
  /// Likewise.
  static Collective gather(std::optional<int64_t> root = {});
  static Collective scatter(int64_t root);
  static Collective reduceScatter(const c10d::ReduceOp& op, at::ScalarType type);
  /// The lengths are in elements, for each rank.
  static Collective allToAll(std::vector<int64_t> received, std::vector<int64_t> sent);
  static Collective send(int peer, int tag);
  /// From any rank, if there is no `peer`. It sets `source`.
  static Collective receive(std::optional<int> peer, int tag, std::shared_ptr<int> source);

  const char* name;
  /// For Gloo.
  Start start;
  /// For the library's backend. It is empty for what NCCL cannot do.
  Start start_in_library;
  bool is_point_to_point = false;
  /// If it is defined, the input is to be multiplied by it first.
  at::Tensor factor;
};

/// Starts a collective on copies at `place`, of those tensors that are elsewhere.
Collective::Started startThrough(c10::Device place, const Collective::Start& start,
                                 c10d::Backend& transport, const at::Tensor& input,
                                 const at::Tensor& output);

/// Ends a transfer. It is given what waits for the work, and throws if that failed.
using Ending = std::function<void(c10::function_ref<void()>)>;

/// Records a collective, and starts it and all pending work. Both tensors are contiguous, if
/// defined, and `output` is all of its storage.
std::shared_ptr<Transfer> startCollective(const std::shared_ptr<Communicator>& communicator,
                                          Collective collective, const at::Tensor& input,
                                          const at::Tensor& output);

}  // namespace weft::aten
