// Kernels above autograd, where PyTorch's own code would ask for a symbol's number or refuse it.

#include <ATen/ops/dropout_native.h>
#include <ATen/ops/native_dropout.h>

#include <set>

#include "torch/lazy/rules.h"
#include "torch/lazy/size_node.h"

namespace weft::aten {
namespace {

/// Composites whose lists of sizes may have symbols.
const std::set<std::string_view> kPassingSizesOn{
    "broadcast_to", "index_select_backward", "reshape",
    "sum_to_size",  "unflatten.int",         "value_selecting_reduction_backward"};

bool isComposite(const OperatorHandle& op) {
  return op.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd) &&
         !op.hasKernelForDispatchKey(DispatchKey::CPU);
}

bool takesListOfSizes(const c10::FunctionSchema& schema) {
  return std::ranges::any_of(schema.arguments(), [](const c10::Argument& argument) {
    return argument.real_type()->str().starts_with("SymInt[");
  });
}

/// Most composites raise an error for a symbol in a list.
void composeWithoutSymbols(const OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack& stack) {
  for (c10::IValue& argument : argumentsOn(stack, op)) {
    if (argument.isList() && holdsSymbol(argument)) argument = withoutSymbols(argument);
  }
  op.callBoxedForDispatchKey(DispatchKey::CompositeImplicitAutograd, stack);
}

/// PyTorch's own asks whether there are any elements.
Tensor lazyDropout(const Tensor& self, double rate, bool training) {
  if (isLazy(self) && rate > 0 && rate < 1 && training)
    return std::get<0>(at::native_dropout(self, rate, true));
  return at::native::dropout(self, rate, training);
}

/// The gradient of a factor asks whether it is column-major. If only waiting would tell, it is made
/// so.
void multiplyInKnownOrder(const OperatorHandle& op, Stack& stack, NextKernel autograd) {
  for (c10::IValue& argument : argumentsOn(stack, op)) {
    if (!argument.isTensor() || !at::GradMode::is_enabled()) continue;
    const Tensor& factor = argument.toTensor();
    if (!factor.requires_grad() || !isLazy(factor) || factor.dim() != 2) continue;
    const Shape shape = shapeOf(factor);
    const std::optional<bool> is_unit = Condition::equal(shape.strides[0], 1).known();
    if (is_unit && (!*is_unit || Condition::equal(shape.strides[1], shape.sizes[0]).known()))
      continue;
    argument = factor.t().clone(at::MemoryFormat::Contiguous).t();
  }
  autograd();
}

}  // namespace

bool canBeIntercepted(const OperatorHandle& op) {
  // `addr_` is told from `addr.out` by the address of an argument, which boxing would change.
  return !isComposite(op) && shortName(op) != "addr.out";
}

void registerLazyComposites() {
  makeLibrary("aten", DispatchKey::AutogradPrivateUse1).impl("dropout", TORCH_FN(lazyDropout));
  for (const OperatorHandle& op : operatorsIn("aten")) {
    const std::string name = shortName(op);
    if (name == "mm" || name == "addmm") {
      wrapKernel(DispatchKey::AutogradPrivateUse1, op, multiplyInKnownOrder);
    } else if (isComposite(op) && takesListOfSizes(op.schema()) &&
               !kPassingSizesOn.contains(name) &&
               !op.hasKernelForDispatchKey(DispatchKey::PrivateUse1)) {
      installKernel(DispatchKey::AutogradCPU, op, composeWithoutSymbols);
      installKernel(DispatchKey::AutogradPrivateUse1, op, composeWithoutSymbols);
    }
  }
}

}  // namespace weft::aten
