
#include "torch/dispatch/operator_table.h"

namespace weft::aten {
namespace {

void refuseQuantized(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      false, "weft cannot hold torch.ao's quantized tensors, which ", op.operator_name().name,
      " needs. Quantize the model with torchao instead, or keep it on the CPU.");
}

}  // namespace

void refuseQuantizedTensors() {
  const auto refusal = [] { return torch::CppFunction::makeFromBoxedFunction<refuseQuantized>(); };
  makeLibrary("_", c10::DispatchKey::QuantizedPrivateUse1).fallback(refusal());
  torch::Library& dense = makeLibrary("aten", c10::DispatchKey::PrivateUse1);
  for (const char* name :
       {"quantize_per_tensor", "quantize_per_tensor.tensor_qparams", "quantize_per_tensor.tensors",
        "quantize_per_tensor_dynamic", "quantize_per_channel", "_make_per_tensor_quantized_tensor",
        "_make_per_channel_quantized_tensor"}) {
    dense.impl(name, refusal());
  }
}

}  // namespace weft::aten
