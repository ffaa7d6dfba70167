// Autocast on the device casts for the same operators, and in the same way, as on the CPU.

#include "torch/dispatch/autocast.h"

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>

#include "torch/device/selection.h"
#include "torch/dispatch/operator_table.h"
#include "torch/library/mirror.h"

namespace weft::aten {
namespace {

using c10::DispatchKey;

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

class CastingKernel final : public c10::OperatorKernel {
 public:
  explicit CastingKernel(Policy policy) : policy_(policy) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                  torch::jit::Stack* stack) const {
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(DispatchKey::AutocastPrivateUse1);
    const std::span arguments = std::span(*stack).last(op.schema().arguments().size());
    at::ScalarType type =
        policy_ == Policy::Float ? at::kFloat : at::autocast::get_autocast_dtype(kDeviceType);
    for (const c10::IValue& value : policy_ == Policy::Widest ? arguments : arguments.first(0)) {
      mapTensors(value, [&](const Tensor& tensor) {
        type = at::autocast::prioritize(type, tensor, kDeviceType);
        return tensor;
      });
    }
    for (c10::IValue& value : arguments) {
      value = mapTensors(value, [&](const Tensor& tensor) {
        return at::autocast::cached_cast(type, tensor, kDeviceType);
      });
    }
    op.callBoxed(stack);
  }

 private:
  Policy policy_;
};

/// Runs an operator on copies of its arguments, under the CPU's autocast.
void castOnHost(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  struct Copy {
    Tensor original;
    Tensor host;
  };
  std::vector<Copy> written;
  c10::Device place = device();
  const std::vector<c10::Argument>& parameters = op.schema().arguments();
  const std::span arguments = std::span(stack).last(parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    arguments[i] = mapTensors(arguments[i], [&](const Tensor& tensor) {
      if (!isOnDevice(tensor)) return tensor;
      place = tensor.device();
      Tensor host = tensor.cpu();
      if (isWritten(parameters[i])) written.push_back({tensor, host});
      return host;
    });
  }

  const auto restore = c10::make_scope_exit([was_on = at::autocast::is_autocast_enabled(at::kCPU),
                                             type = at::autocast::get_autocast_dtype(at::kCPU)] {
    at::autocast::set_autocast_enabled(at::kCPU, was_on);
    at::autocast::set_autocast_dtype(at::kCPU, type);
  });
  at::autocast::set_autocast_enabled(at::kCPU, true);
  at::autocast::set_autocast_dtype(at::kCPU, at::autocast::get_autocast_dtype(kDeviceType));
  op.callBoxed(stack);

  for (const auto& [original, host] : written) original.copy_(host);
  for (c10::IValue& result : std::span(stack).last(op.schema().returns().size())) {
    result = mapTensors(result, [&](const Tensor& tensor) {
      const auto found = std::ranges::find_if(
          written, [&](const Copy& copy) { return copy.host.is_same(tensor); });
      return found == written.end() ? tensor.to(place) : found->original;
    });
  }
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
    at::autocast::set_autocast_dtype(kDeviceType, library().autocast_type);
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
    library.impl(name.c_str(),
                 torch::CppFunction::makeFromBoxedFunctor(std::make_unique<CastingKernel>(policy)));
  }
}

}  // namespace weft::aten
