// Autocast on the device casts for the same operators, and in the same way, as on the CPU.

#include <ATen/autocast_mode.h>

#include "torch/mirror.h"
#include "torch/operator_table.h"

namespace weft::aten {
namespace {

using c10::DispatchKey;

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

}  // namespace

void registerAutocast() {
  makeLibrary("_", DispatchKey::AutocastPrivateUse1)
      .fallback(torch::CppFunction::makeFallthrough());
  torch::Library& library = makeLibrary("aten", DispatchKey::AutocastPrivateUse1);
  for (const c10::OperatorHandle& op : operatorsIn("aten")) {
    if (!op.hasKernelForDispatchKey(DispatchKey::AutocastCPU)) continue;
    const std::string name = shortName(op);
    const Policy policy = policyOf(std::string_view(name).substr(0, name.find('.')));
    library.impl(name.c_str(),
                 torch::CppFunction::makeFromBoxedFunctor(std::make_unique<CastingKernel>(policy)));
  }
}

}  // namespace weft::aten
