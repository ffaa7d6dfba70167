#include "torch/cuda/library.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/LegacyTypeDispatch.h>

#include "torch/cuda/attention.h"
#include "torch/library_call.h"
#include "torch/target.h"

namespace weft::aten {
namespace {

/// One run of a CPU kernel on copies of CUDA tensors.
class CallThroughHost {
 public:
  explicit CallThroughHost(const c10::OperatorHandle& op) : op_(op) {}

  void run(torch::jit::Stack& stack) {
    for (size_t i = 0; i < stack.size(); ++i)
      stack[i] = toHost(stack[i], op_.schema().arguments()[i]);
    callOnHost(op_, stack);
    for (const auto& [original, copy] : written_) {
      if (original.sizes() != copy.sizes()) original.resize_(copy.sizes());
      original.copy_(copy);
    }
    for (c10::IValue& result : stack) {
      result = mapTensors(result, [&](const at::Tensor& tensor) {
        const auto same = std::ranges::find_if(
            written_, [&](const auto& pair) { return pair.second.is_same(tensor); });
        return same != written_.end() ? same->first : tensor.to(libraryDevice());
      });
    }
  }

 private:
  c10::IValue toHost(const c10::IValue& value, const c10::Argument& argument) {
    if (value.isDevice() && value.toDevice() == libraryDevice()) return c10::Device(at::kCPU);
    if (value.isGenerator())
      return at::detail::createCPUGenerator(value.toGenerator().current_seed());
    return mapTensors(value, [&](const at::Tensor& tensor) {
      if (!tensor.is_cuda()) return tensor;
      at::Tensor copy = tensor.cpu();
      if (isWritten(argument)) written_.emplace_back(tensor, copy);
      return copy;
    });
  }

  const c10::OperatorHandle& op_;
  std::vector<std::pair<at::Tensor, at::Tensor>> written_;
};

}  // namespace

void callOnGpu(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  if (callCudaAttention(op, stack)) return;
  if (op.hasComputedKernelForDispatchKey(c10::DispatchKey::CUDA)) {
    torch::jit::Stack arguments = stack;
    try {
      op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CUDA), &stack);
      return;
    } catch (const c10::NotImplementedError&) {
      if (!op.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU)) throw;
      stack = std::move(arguments);
    }
  }
  const Clock::time_point start = Clock::now();
  CallThroughHost(op).run(stack);
  runtime()
      .metrics()
      .libraryCost(op.operator_name().name + " on the host")
      .add(Clock::now() - start);
}

}  // namespace weft::aten
