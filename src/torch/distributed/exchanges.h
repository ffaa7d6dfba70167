#pragma once

#include "torch/distributed/exchange.h"

// Each collective as calls to Gloo. A `root` is a rank in the group.

namespace weft::aten::exchanges {

Exchange broadcast(int64_t root);
/// Without a root, every rank gets the result.
Exchange reduce(const c10d::ReduceOp& op, at::ScalarType type, std::optional<int64_t> root = {});
Exchange reduceScatter(const c10d::ReduceOp& op, at::ScalarType type);
Exchange allGather();
Exchange gather(int64_t root);
Exchange scatter(int64_t root);
/// The lengths are in elements, for each rank.
Exchange allToAll(std::vector<int64_t> received, std::vector<int64_t> sent);
Exchange send(int peer, int tag);
/// From any rank, if there is no `peer`. It sets `source`.
Exchange receive(std::optional<int> peer, int tag, std::shared_ptr<int> source);

}  // namespace weft::aten::exchanges
