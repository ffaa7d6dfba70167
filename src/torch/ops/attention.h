#pragma once

#include <ATen/core/Tensor.h>

namespace weft::aten {

/// Whether they are floats, with the sizes that fused attention takes.
bool haveMatchingHeads(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value);

}  // namespace weft::aten
