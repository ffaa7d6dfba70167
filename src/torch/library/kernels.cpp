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

/// One run of the host's kernel on copies of library tensors.
class CallThroughHost {
 public:
  explicit CallThroughHost(const c10::OperatorHandle& op) : op_(op) {}

  void run(torch::jit::Stack& stack, KernelCall call) {
    for (size_t i = 0; i < stack.size(); ++i)
      stack[i] = toHost(stack[i], op_.schema().arguments()[i]);
    call(op_, stack);
    for (const auto& [original, copy] : written_) {
      if (original.layout() == at::kStrided && original.sizes() != copy.sizes())
        original.resize_(copy.sizes());
      original.copy_(copy);
    }
    for (c10::IValue& result : stack) {
      result = mapTensors(result, [&](const at::Tensor& tensor) {
        const auto same = std::ranges::find_if(
            written_, [&](const auto& pair) { return pair.second.is_same(tensor); });
        if (same != written_.end()) return same->first;
        TORCH_CHECK_NOT_IMPLEMENTED(!tensor.is_quantized() && !tensor.is_mkldnn(),
                                    op_.operator_name().name,
                                    " makes a quantized or oneDNN tensor, which weft cannot hold");
        return tensor.to(libraryDevice());
      });
    }
  }

 private:
  c10::IValue toHost(const c10::IValue& value, const c10::Argument& argument) {
    if (value.isDevice() && value.toDevice() == libraryDevice()) return c10::Device(at::kCPU);
    if (value.isGenerator() && !hasHostGenerator(value))
      return at::detail::createCPUGenerator(value.toGenerator().current_seed());
    return mapTensors(value, [&](const at::Tensor& tensor) {
      if (tensor.device().type() != library().device_type) return tensor;
      at::Tensor copy = tensor.cpu();
      // What a kernel draws for a tensor depends on its strides.
      if (isWritten(argument) && tensor.layout() == at::kStrided &&
          copy.strides() != tensor.strides())
        copy = copy.new_empty_strided(tensor.sizes(), tensor.strides()).copy_(copy);
      // A sparse kernel may keep what its gradient needs only if an argument asks for one.
      if (tensor.requires_grad()) copy.set_requires_grad(true);
      if (isWritten(argument)) written_.emplace_back(tensor, copy);
      return copy;
    });
  }

  const c10::OperatorHandle& op_;
  std::vector<std::pair<at::Tensor, at::Tensor>> written_;
};

void callThroughHost(const c10::OperatorHandle& op, torch::jit::Stack& stack, KernelCall call) {
  const Clock::time_point start = Clock::now();
  CallThroughHost(op).run(stack, call);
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
  const auto call = [&] { op.redispatchBoxed(denseKeyOf(library().device_type), &stack); };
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
