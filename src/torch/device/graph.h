#pragma once

namespace weft::aten {

/// Serves `torch.accelerator.Graph`, in the releases of PyTorch that have it.
void registerGraphs();

}  // namespace weft::aten
