#pragma once

#include <ATen/core/Tensor.h>

#include "ir/sharding.h"

// On a target that partitions graphs, a sharded tensor is an ordinary one. Only its value lies on
// several devices.

namespace weft::aten {

/// A row-major copy that is laid out so. It has no derivative.
at::Tensor shardedCopy(const at::Tensor& tensor, const Sharding& sharding);
/// As the compiler has chosen it, for which the pending work is compiled and launched. Empty if one
/// device has it.
std::optional<Sharding> shardingOf(const at::Tensor& tensor);

}  // namespace weft::aten
