#pragma once

#include <c10/util/Synchronized.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "runtime/run/transfer.h"

namespace weft::aten {

struct PendingCopies;

/// One group's way to its peers. Only the executor starts work on it, and so in program order.
struct Communicator {
  c10::intrusive_ptr<c10d::Backend> transport;
  /// Once this rank has skipped a collective, later ones would pair with the wrong ones of its
  /// peers.
  std::atomic<bool> is_aborted = false;
  /// Of collectives that may not have been waited for.
  c10::Synchronized<std::vector<std::weak_ptr<PendingCopies>>> pending_copies;
};

/// One collective, send or receive, on flat host tensors.
struct Collective {
  struct Started {
    c10::intrusive_ptr<c10d::Work> work;
    /// Completes the output, after the work.
    std::function<void()> last_step;
  };
  /// Must not write to the input. Either tensor may be undefined.
  using Start = std::function<Started(c10d::Backend&, at::Tensor input, at::Tensor output)>;

  // Each of these is made of calls to Gloo. A `root` is a rank in the group.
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
  Start start;
  bool is_point_to_point = false;
};

/// Records a collective, and starts it and all pending work. Both tensors are contiguous, if
/// defined, and `output` is all of its storage.
std::shared_ptr<Transfer> startCollective(const std::shared_ptr<Communicator>& communicator,
                                          Collective collective, const at::Tensor& input,
                                          const at::Tensor& output);

}  // namespace weft::aten
