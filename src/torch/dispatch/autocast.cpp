// Autocast on the device casts for the same operators, and in the same way, as on the CPU.

#include "torch/dispatch/autocast.h"

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>

#include "torch/device/selection.h"
#include "torch/dispatch/boxed_kernels.h"
#include "torch/library/mirror.h"

namespace weft::aten {
namespace {

thread_local bool asked_for_half = false;

bool castsToHalf() { return at::autocast::get_autocast_dtype(kDeviceType) == at::kHalf; }

enum class Policy : uint8_t { Narrow, Float, Widest };

/// The dispatcher tells which operators the CPU casts for, but not how.
Policy policyOf(std::string_view name) {
  constexpr std::array kNarrow{"addbmm",
                               "addmm",
                               "_addmm_activation",
                               "baddbmm",
                               "bmm",
                               "_convolution",
                               "linalg_vecdot",
                               "linear",
                               "matmul",
                               "mm",
                               "_native_multi_head_attention",
                               "prelu",
                               "scaled_dot_product_attention"};
  constexpr std::array kWidest{"cat", "index_copy", "stack"};
  if (name.starts_with("conv") || name.starts_with("mkldnn") ||
      std::ranges::count(kNarrow, name) > 0) {
    return Policy::Narrow;
  }
  return std::ranges::count(kWidest, name) > 0 ? Policy::Widest : Policy::Float;
}

void castAndCall(Policy policy, const OperatorHandle& op, Stack& stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(DispatchKey::AutocastPrivateUse1);
  const std::span arguments = argumentsOn(stack, op);
  at::ScalarType type =
      policy == Policy::Float ? at::kFloat : at::autocast::get_autocast_dtype(kDeviceType);
  for (const c10::IValue& value : policy == Policy::Widest ? arguments : arguments.first(0)) {
    forEachTensor(value, [&](const Tensor& tensor) {
      type = at::autocast::prioritize(type, tensor, kDeviceType);
    });
  }
  for (c10::IValue& value : arguments) {
    value = mapTensors(value, [&](const Tensor& tensor) {
      return at::autocast::cached_cast(type, tensor, kDeviceType);
    });
  }
  op.callBoxed(stack);
}

/// Runs an operator on copies of its arguments, under the CPU's autocast.
void castOnHost(const OperatorHandle& op, Stack& stack) {
  const auto restore = c10::make_scope_exit([was_on = at::autocast::is_autocast_enabled(at::kCPU),
                                             type = at::autocast::get_autocast_dtype(at::kCPU)] {
    at::autocast::set_autocast_enabled(at::kCPU, was_on);
    at::autocast::set_autocast_dtype(at::kCPU, type);
  });
  at::autocast::set_autocast_enabled(at::kCPU, true);
  at::autocast::set_autocast_dtype(at::kCPU, at::autocast::get_autocast_dtype(kDeviceType));
  c10::Device place = device();
  const auto to_host = [&](const Tensor& tensor, bool /*is_written*/) {
    if (!isOnDevice(tensor)) return tensor;
    place = tensor.device();
    return tensor.cpu();
  };
  callOnCopies(op, stack, [&] { op.callBoxed(stack); },
               {to_host, [](const Tensor& argument, const Tensor& copy) { argument.copy_(copy); },
                [&](const Tensor& result) { return result.to(place); }});
}

/// For operators from outside ATen, whenever they are defined. Their rules for the CPU are code
/// that casts host tensors only.
void castByOwnRule(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
  if (op.hasKernelForDispatchKey(DispatchKey::AutocastCPU)) {
    castOnHost(op, *stack);
  } else {
    op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER,
                                                  DispatchKey::AutocastPrivateUse1),
                       stack);
  }
}

}  // namespace

std::optional<at::ScalarType> autocastType() {
  if (!at::autocast::is_autocast_enabled(kDeviceType)) return std::nullopt;
  return at::autocast::get_autocast_dtype(kDeviceType);
}

UsingAutocastState::UsingAutocastState() {
  // Where autocast is on already, the thread has inherited its state from another.
  if (castsToHalf() && !asked_for_half && !autocastType())
    at::autocast::set_autocast_dtype(kDeviceType, libraryTraits().autocast_type);
}

UsingAutocastState::~UsingAutocastState() { asked_for_half = castsToHalf(); }

void registerAutocast() {
  const UsingAutocastState on_this_thread;
  makeLibrary("_", DispatchKey::AutocastPrivateUse1)
      .fallback(torch::CppFunction::makeFromBoxedFunction<castByOwnRule>());
  torch::Library& library = makeLibrary("aten", DispatchKey::AutocastPrivateUse1);
  for (const c10::OperatorHandle& op : operatorsIn("aten")) {
    const std::string name = shortName(op);
    if (!op.hasKernelForDispatchKey(DispatchKey::AutocastCPU)) {
      library.impl(name.c_str(), torch::CppFunction::makeFallthrough());
      continue;
    }
    const Policy policy = policyOf(std::string_view(name).substr(0, name.find('.')));
    installKernel(DispatchKey::AutocastPrivateUse1, op,
                  [policy](const OperatorHandle& called, c10::DispatchKeySet /*keys*/,
                           Stack& stack) { castAndCall(policy, called, stack); });
  }
}

}  // namespace weft::aten
