#include "torch/nested/registration.h"

#include <set>

#include "torch/device/device.h"
#include "torch/dispatch/call_device.h"
#include "torch/library/mirror.h"
#include "torch/nested/operators.h"
#include "torch/nested/parts.h"

namespace weft::aten {
namespace {

using c10::DispatchKey;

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

bool isPortable(const c10::OperatorHandle& op) {
  std::string_view name = op.operator_name().name;
  name.remove_prefix(name.rfind(':') + 1);
  if (name.ends_with('_')) name.remove_suffix(1);
  return kPortable.contains(name);
}

void callOnHostCopies(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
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
class NestedKernel final : public c10::OperatorKernel {
 public:
  NestedKernel(const c10::OperatorHandle& op, const OperatorTable& table, DispatchKey cpu_key)
      : cpu_key_(cpu_key), is_portable_(isPortable(op)) {
    const auto entry = table.entries().find(shortName(op));
    if (entry != table.entries().end()) composition_ = entry->second.composition;
  }

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                  torch::jit::Stack* stack) const {
    const size_t count = op.schema().arguments().size();
    const Arguments arguments = torch::jit::last(*stack, count);
    const OnDeviceOfCall on_device(arguments);
    Results results;
    try {
      if (composition_) composition_(arguments, results);
    } catch (const Declined&) {  // NOLINT(bugprone-empty-catch): there are no results then.
    }
    if (!results.empty()) {
      torch::jit::drop(*stack, count);
      stack->insert(stack->end(), results.begin(), results.end());
    } else if (is_portable_) {
      op.callBoxedForDispatchKey(cpu_key_, *stack);
    } else {
      callOnHostCopies(op, *stack);
    }
  }

 private:
  OperatorTable::Handler composition_;
  DispatchKey cpu_key_;
  bool is_portable_;
};

void install(OperatorTable& table, const c10::OperatorHandle& op, DispatchKey cpu_key) {
  table.library().impl(
      shortName(op).c_str(),
      torch::CppFunction::makeFromBoxedFunctor(std::make_unique<NestedKernel>(op, table, cpu_key)));
}

}  // namespace

void registerNestedTensors() {
  OperatorTable nested(makeLibrary("aten", DispatchKey::NestedTensorPrivateUse1));
  OperatorTable dense(makeLibrary("aten", DispatchKey::PrivateUse1));
  addNestedCompositions(nested);
  addNestedFactories(dense);
  for (const c10::OperatorHandle& op : operatorsIn("aten")) {
    if (op.hasKernelForDispatchKey(DispatchKey::NestedTensorCPU)) {
      install(nested, op, DispatchKey::NestedTensorCPU);
    } else if (op.hasKernelForDispatchKey(DispatchKey::CPU) && isPortable(op) &&
               op.operator_name().name.starts_with("aten::_nested_")) {
      install(dense, op, DispatchKey::CPU);
    }
  }
}

}  // namespace weft::aten
