#pragma once

#include <c10/util/Synchronized.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "runtime/run/transfer.h"

namespace weft::aten {

struct Deliveries;

/// One group's way to its peers. Only the executor starts work on it, and so in program order.
struct Channel {
  c10::intrusive_ptr<c10d::Backend> transport;
  /// Once this rank has skipped an exchange, later ones would pair with the wrong ones of its
  /// peers.
  std::atomic<bool> is_aborted = false;
  /// Of collectives that may not have been waited for.
  c10::Synchronized<std::vector<std::weak_ptr<Deliveries>>> undelivered;
};

/// One collective, send or receive, on flat host tensors.
struct Exchange {
  struct Started {
    c10::intrusive_ptr<c10d::Work> work;
    /// Completes the output, after the work.
    std::function<void()> last_step;
  };
  /// Must not write to the input. Either tensor may be undefined.
  using Start = std::function<Started(c10d::Backend&, at::Tensor input, at::Tensor output)>;

  const char* name;
  Start start;
  bool is_point_to_point = false;
};

/// Records an exchange, and starts it and all pending work. Both tensors are contiguous, if
/// defined, and `output` is all of its storage.
std::shared_ptr<Transfer> startExchange(const std::shared_ptr<Channel>& channel, Exchange exchange,
                                        const at::Tensor& input, const at::Tensor& output);

}  // namespace weft::aten
