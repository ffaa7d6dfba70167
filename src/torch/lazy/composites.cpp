#include "torch/lazy/composites.h"

#include <ATen/ops/native_dropout.h>

#include <set>

#include "torch/lazy/rules.h"
#include "torch/lazy/size_node.h"

namespace weft::aten {
namespace {

using c10::DispatchKey;
using c10::OperatorHandle;
using torch::jit::Stack;

/// Composites whose lists of sizes may have symbols.
const std::set<std::string_view> kPassingSizesOn{
    "broadcast_to", "index_select_backward", "reshape",
    "sum_to_size",  "unflatten.int",         "value_selecting_reduction_backward"};

std::span<c10::IValue> argumentsOn(Stack& stack, const OperatorHandle& op) {
  return std::span(stack).last(op.schema().arguments().size());
}

void finishWith(Stack& stack, const OperatorHandle& op, Tensor result) {
  torch::jit::drop(stack, op.schema().arguments().size());
  stack.emplace_back(std::move(result));
}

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
void composeWithoutSymbols(const OperatorHandle& op, Stack* stack) {
  for (c10::IValue& argument : argumentsOn(*stack, op)) {
    if (argument.isList() && holdsSymbol(argument)) argument = withoutSymbols(argument);
  }
  op.callBoxedForDispatchKey(DispatchKey::CompositeImplicitAutograd, *stack);
}

/// PyTorch's own asks whether there are any elements.
void lazyDropout(const OperatorHandle& op, Stack* stack) {
  const std::span arguments = argumentsOn(*stack, op);
  const double rate = arguments[1].toDouble();
  if (isLazy(arguments[0].toTensor()) && rate > 0 && rate < 1 && arguments[2].toBool()) {
    finishWith(*stack, op, std::get<0>(at::native_dropout(arguments[0].toTensor(), rate, true)));
  } else {
    op.callBoxedForDispatchKey(DispatchKey::CompositeImplicitAutograd, *stack);
  }
}

/// The gradient of a factor asks whether it is column-major. If only waiting would tell, it is made
/// so.
class DecidedProduct final : public c10::OperatorKernel {
 public:
  explicit DecidedProduct(const OperatorHandle& op)
      : autograd_(op.getComputedKernelForDispatchKey(DispatchKey::AutogradPrivateUse1)) {}

  void operator()(const OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) const {
    for (c10::IValue& argument : argumentsOn(*stack, op)) {
      if (!argument.isTensor() || !at::GradMode::is_enabled()) continue;
      const Tensor& factor = argument.toTensor();
      if (!factor.requires_grad() || !isLazy(factor) || factor.dim() != 2) continue;
      const Shape shape = shapeOf(factor);
      const std::optional<bool> is_unit = Condition::equal(shape.strides[0], 1).known();
      if (is_unit && (!*is_unit || Condition::equal(shape.strides[1], shape.sizes[0]).known()))
        continue;
      argument = factor.t().clone(at::MemoryFormat::Contiguous).t();
    }
    autograd_.callBoxed(op, keys, stack);
  }

 private:
  c10::SafeKernelFunction autograd_;
};

}  // namespace

bool canBeIntercepted(const OperatorHandle& op) {
  // `addr_` is told from `addr.out` by the address of an argument, which boxing would change.
  return !isComposite(op) && shortName(op) != "addr.out";
}

void registerLazyComposites() {
  torch::Library& on_host = makeLibrary("aten", DispatchKey::AutogradCPU);
  torch::Library& on_device = makeLibrary("aten", DispatchKey::AutogradPrivateUse1);
  on_device.impl("dropout", torch::CppFunction::makeFromBoxedFunction<lazyDropout>());
  for (const OperatorHandle& op : operatorsIn("aten")) {
    const std::string name = shortName(op);
    if (name == "mm" || name == "addmm") {
      on_device.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(
                                       std::make_unique<DecidedProduct>(op)));
    } else if (isComposite(op) && takesListOfSizes(op.schema()) &&
               !kPassingSizesOn.contains(name) &&
               !op.hasKernelForDispatchKey(DispatchKey::PrivateUse1)) {
      for (torch::Library* library : {&on_host, &on_device}) {
        library->impl(name.c_str(),
                      torch::CppFunction::makeFromBoxedFunction<composeWithoutSymbols>());
      }
    }
  }
}

}  // namespace weft::aten
