#include "torch/nested/registration.h"

#include <set>

#include "torch/device/device.h"
#include "torch/dispatch/call_device.h"
#include "torch/library/mirror.h"
#include "torch/nested/parts.h"
#include "torch/ops/boxed_kernels.h"

namespace weft::aten {
namespace {

// PyTorch's kernels for these touch no element themselves, but only call operators on the buffer.
// So they serve the device as they stand. Each name covers its in-place and `out=` forms.
// clang-format off
const std::set<std::string_view> kPortable{
    "_nested_from_padded", "_nested_from_padded_and_nested_example", "_nested_select_backward",
    "_nested_tensor_from_mask", "_nested_tensor_size", "_nested_tensor_storage_offsets",
    "_nested_tensor_strides", "_nested_view_from_buffer", "_safe_softmax", "_softmax",
    "_softmax_backward_data", "_to_copy", "abs", "add", "alias", "all", "bmm", "cat", "chunk",
    "clone", "copy", "cos", "detach", "div", "embedding", "empty_like", "eq", "fill", "ge", "gelu",
    "gelu_backward", "gt", "is_pinned", "is_same_size", "isinf", "isnan", "isneginf", "isposinf",
    "linear", "linear_backward", "logical_not", "masked_fill", "matmul", "matmul_backward", "mul",
    "narrow", "native_dropout", "native_dropout_backward", "neg", "normal", "ones_like", "relu",
    "select", "sgn", "silu", "silu_backward", "sin", "split_with_sizes", "sqrt", "squeeze", "sub",
    "tanh", "threshold_backward", "to_padded_tensor", "transpose", "unbind", "unsqueeze",
    "value_selecting_reduction_backward", "values", "view", "where", "zero"};
// clang-format on

void callOnHostCopies(const OperatorHandle& op, Stack& stack) {
  const c10::FunctionSchema& schema = op.schema();
  TORCH_CHECK_NOT_IMPLEMENTED(!schema.hasAnyAliasInfo() && schema.name() != "aten::_pin_memory",
                              schema.name(), " does not take a nested tensor on weft");
  const auto move = [&](size_t count, c10::Device place) {
    for (c10::IValue& value : std::span(stack).last(count))
      value = mapTensors(value, [&](const Tensor& tensor) { return movedTo(tensor, place); });
  };
  move(schema.arguments().size(), at::kCPU);
  op.callBoxed(stack);
  move(schema.returns().size(), device());
  metrics().libraryCost(schema.name()).add({});
}

/// Tries a composition, and then the CPU's kernel: on the device if it is portable.
void installNested(DispatchKey key, const OperatorHandle& op, const OperatorTable& table,
                   DispatchKey cpu_key) {
  const auto entry = table.entries().find(shortName(op));
  const OperatorTable::Handler composition =
      entry == table.entries().end() ? nullptr : entry->second.composition;
  const bool is_portable = kPortable.contains(baseName(op));
  installKernel(key, op, [=](const OperatorHandle& called, auto /*keys*/, Stack& stack) {
    const OnDeviceOfCall on_device(argumentsOn(stack, called));
    if (tryHandler(composition, called, stack)) return;
    if (is_portable) return called.callBoxedForDispatchKey(cpu_key, stack);
    callOnHostCopies(called, stack);
  });
}

}  // namespace

void registerNestedTensors() {
  OperatorTable nested(makeLibrary("aten", DispatchKey::NestedTensorPrivateUse1));
  OperatorTable dense(makeLibrary("aten", DispatchKey::PrivateUse1));
  addNestedCompositions(nested);
  addNestedFactories(dense);
  for (const OperatorHandle& op : operatorsIn("aten")) {
    if (op.hasKernelForDispatchKey(DispatchKey::NestedTensorCPU)) {
      installNested(DispatchKey::NestedTensorPrivateUse1, op, nested, DispatchKey::NestedTensorCPU);
    } else if (op.hasKernelForDispatchKey(DispatchKey::CPU) && kPortable.contains(baseName(op)) &&
               op.operator_name().name.starts_with("aten::_nested_")) {
      installNested(DispatchKey::PrivateUse1, op, dense, DispatchKey::CPU);
    }
  }
}

}  // namespace weft::aten
