#pragma once

#include "torch/dispatch/operator_table.h"

namespace weft::aten {

/// The compositions take dense and nested tensors alike.
void addTransformerLayers(OperatorTable& table);

}  // namespace weft::aten
