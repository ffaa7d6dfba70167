#pragma once

namespace weft::aten {

/// Makes each way of getting one of `torch.ao`'s quantized tensors on the device an error that says
/// what to use instead.
void refuseQuantizedTensors();

}  // namespace weft::aten
