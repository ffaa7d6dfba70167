#pragma once

namespace weft::aten {

/// Gives the dispatcher a kernel for every operator on sparse tensors. Those are PyTorch's own
/// classes, whose indices and values are ordinary tensors on the device.
void registerSparseTensors();

}  // namespace weft::aten
