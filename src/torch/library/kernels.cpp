// Calls of the library's kernels, on library tensors.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/LegacyTypeDispatch.h>

#include "torch/device/device.h"
#include "torch/device/generator.h"
#include "torch/device/selection.h"
#include "torch/library/call.h"
#include "torch/library/wider_types.h"

namespace weft::aten {
namespace {

using KernelCall = void (*)(const c10::OperatorHandle&, torch::jit::Stack&);

bool hasHostGenerator(const c10::IValue& value) {
  return value.isGenerator() && isHostGenerator(value.toGenerator());
}

at::Tensor hostCopyOf(const at::Tensor& tensor, bool is_written) {
  if (tensor.device().type() != libraryTraits().device_type) return tensor;
  at::Tensor copy = tensor.cpu();
  // What a kernel draws for a tensor depends on its strides.
  if (is_written && tensor.layout() == at::kStrided && copy.strides() != tensor.strides())
    copy = copy.new_empty_strided(tensor.sizes(), tensor.strides()).copy_(copy);
  // A sparse kernel may keep what its gradient needs only if an argument asks for one.
  if (tensor.requires_grad()) copy.set_requires_grad(true);
  return copy;
}

void callThroughHost(const c10::OperatorHandle& op, torch::jit::Stack& stack, KernelCall call) {
  const Clock::time_point start = Clock::now();
  for (c10::IValue& value : stack) {
    if (value.isDevice() && value.toDevice() == libraryDevice()) value = c10::Device(at::kCPU);
    if (value.isGenerator() && !hasHostGenerator(value))
      value = at::detail::createCPUGenerator(value.toGenerator().current_seed());
  }
  const auto write_back = [](const at::Tensor& argument, const at::Tensor& copy) {
    if (argument.layout() == at::kStrided && argument.sizes() != copy.sizes())
      argument.resize_(copy.sizes());
    argument.copy_(copy);
  };
  const auto from_copy = [&](const at::Tensor& result) {
    TORCH_CHECK_NOT_IMPLEMENTED(!result.is_quantized() && !result.is_mkldnn(),
                                op.operator_name().name,
                                " makes a quantized or oneDNN tensor, which weft cannot hold");
    return result.to(libraryDevice());
  };
  callOnCopies(op, stack, [&] { call(op, stack); }, {hostCopyOf, write_back, from_copy});
  Cost& cost = metrics().libraryCost(op.operator_name().name + " on the host");
  cost.add(Clock::now() - start);
}

/// A kernel that lacks a type says so before it writes anything.
bool isImplemented(torch::jit::Stack& stack, c10::function_ref<void()> call) {
  torch::jit::Stack arguments = stack;
  try {
    call();
    return true;
  } catch (const c10::NotImplementedError&) {
    stack = std::move(arguments);
    return false;
  }
}

void dispatch(const c10::OperatorHandle& op, torch::jit::Stack& stack) { op.callBoxed(stack); }

}  // namespace

void callOnHost(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  callInImplementedType(
      op, stack, [&] { op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack); });
}

void callLibrary(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  if (isLibraryOnHost()) {
    callOnHost(op, stack);
    return;
  }
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  if (backend().callSubstitute(op, stack)) return;
  const auto call = [&] { op.redispatchBoxed(denseKeyOf(libraryTraits().device_type), &stack); };
  if (!op.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU)) {
    call();
  } else if (std::ranges::any_of(stack, hasHostGenerator) || !isImplemented(stack, call)) {
    callThroughHost(op, stack, callOnHost);
  }
}

void callSparseLibrary(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  if (isLibraryOnHost()) {
    dispatch(op, stack);
  } else if (!isImplemented(stack, [&] { dispatch(op, stack); })) {
    callThroughHost(op, stack, dispatch);
  }
}

}  // namespace weft::aten
