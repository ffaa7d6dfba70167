// Lets an operator take tensors from both the host and the device, for a program that was written
// for the CPU and whose model a library has moved. The call runs where the tensor that it writes
// is, and on the device if it writes none. So only operands that are read are ever copied.
//
// A thread opts in by including the key below (see _patches/host_tensors.py), and others pay
// nothing. The key comes before autograd's, which so records the copies.

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "torch/library/mirror.h"

namespace weft::aten {
namespace {

/// The one key for a mode that neither PyTorch nor a library built on it has taken.
constexpr c10::DispatchKey kMixingKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

/// Whether its tensors may be on different devices as they are, or a copy would change its meaning.
bool takesOperandsAsGiven(const c10::FunctionSchema& schema) {
  static constexpr auto kPrefixes = std::to_array<std::string_view>(
      {"aten::copy_", "aten::_copy_from", "aten::set_", "aten::is_s", "aten::_has_",
       "aten::type_as", "aten::resize_as", "aten::result_type", "aten::broadcast_tensors",
       "aten::atleast_", "aten::_nested", "aten::_new_zeros"});
  const std::string& name = schema.name();
  const auto is_viewed = [](const c10::Argument& argument) {
    return argument.alias_info() != nullptr && !argument.alias_info()->isWrite();
  };
  return name.find("backward") != std::string::npos ||
         std::ranges::any_of(kPrefixes, [&](auto prefix) { return name.starts_with(prefix); }) ||
         std::ranges::any_of(schema.arguments(), is_viewed);
}

/// Whether PyTorch wants it on the host, wherever the call runs.
bool belongsOnHost(const c10::FunctionSchema& schema, const c10::Argument& argument) {
  const std::string& name = argument.name();
  return name == "batch_sizes" || name == "scalars" || name == "tensor_indices_or_sections" ||
         (name == "lengths" && schema.name() == "aten::_pack_padded_sequence");
}

/// Where some tensors are.
struct Places {
  bool host = false;
  std::optional<c10::Device> device;

  void add(const at::Tensor& tensor) {
    host |= tensor.is_cpu();
    if (!device && tensor.device().type() == kDeviceType) device = tensor.device();
  }
  bool areBoth() const { return host && device; }
};

bool isHostNumber(const c10::OperatorHandle& op, const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->is_wrapped_number() ||
         (tensor.is_cpu() && tensor.dim() == 0 && op.hasTag(at::Tag::pointwise));
}

/// Returns false if the call writes to both sides, as one over lists may.
bool gatherOperands(const c10::OperatorHandle& op, std::span<c10::IValue> values) {
  const c10::FunctionSchema& schema = op.schema();
  if (!schema.name().starts_with("aten::")) return true;
  for (size_t i = 0; i < values.size(); ++i) {
    if (belongsOnHost(schema, schema.arguments()[i]))
      values[i] = mapTensors(values[i], [](const at::Tensor& tensor) { return tensor.cpu(); });
  }
  if (takesOperandsAsGiven(schema)) return true;
  Places all;
  Places written;
  for (size_t i = 0; i < values.size(); ++i) {
    const c10::Argument& argument = schema.arguments()[i];
    if (belongsOnHost(schema, argument)) continue;
    forEachTensor(values[i], [&](const at::Tensor& tensor) {
      if (isWritten(argument)) written.add(tensor);
      if (isWritten(argument) || !isHostNumber(op, tensor)) all.add(tensor);
    });
  }
  if (written.areBoth()) return false;
  if (!all.host || !all.device) return true;
  // Picking from a data set must not upload all of it.
  const bool picks_from_host = schema.name() == "aten::index" && values[0].toTensor().is_cpu();
  const c10::Device place =
      written.host || picks_from_host ? at::kCPU : written.device.value_or(*all.device);
  for (size_t i = 0; i < values.size(); ++i) {
    if (belongsOnHost(schema, schema.arguments()[i])) continue;
    values[i] = mapTensors(values[i], [&](const at::Tensor& tensor) {
      const bool is_across = place.is_cpu() ? tensor.device().type() == kDeviceType
                                            : tensor.is_cpu() && !isHostNumber(op, tensor);
      return is_across ? tensor.to(place) : tensor;
    });
  }
  return true;
}

/// Whether a call has more from the host than the numbers of Python, which nearly none has.
bool hasHostOperand(c10::DispatchKeySet keys, std::span<const c10::IValue> values) {
  return keys.has_backend(c10::BackendComponent::CPUBit) &&
         std::ranges::any_of(values, [](const c10::IValue& value) {
           if (!value.isTensor()) return value.isTensorList() || value.isOptionalTensorList();
           const c10::TensorImpl& tensor = *value.toTensor().unsafeGetTensorImpl();
           return tensor.key_set().has_backend(c10::BackendComponent::CPUBit) &&
                  !tensor.is_wrapped_number();
         });
}

/// `kAlways` is for an operator that wants an operand on the host even if none is there.
template <bool kAlways>
void callWithOperandsGathered(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                              torch::jit::Stack* stack) {
  const c10::DispatchKeySet rest =
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kMixingKey);
  {
    const c10::impl::ExcludeDispatchKeyGuard once(kMixingKey);
    const std::span values = std::span(*stack).last(op.schema().arguments().size());
    if (!keys.has_backend(c10::BackendComponent::PrivateUse1Bit) ||
        !(kAlways || hasHostOperand(keys, values))) {
      op.redispatchBoxed(rest, stack);
      return;
    }
    if (gatherOperands(op, values)) {
      op.callBoxed(stack);  // The copies have other keys.
      return;
    }
  }
  op.redispatchBoxed(rest, stack);  // The calls that it makes for each tensor come here again.
}

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericMode, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<callWithOperandsGathered<false>>());
}

TORCH_LIBRARY_IMPL(aten, TESTING_ONLY_GenericMode, library) {
  for (const char* name : {"_pack_padded_sequence", "tensor_split.tensor_indices_or_sections"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<callWithOperandsGathered<true>>());
}

}  // namespace
}  // namespace weft::aten
