#include "torch/dispatch/call_device.h"

#include "torch/library/mirror.h"

namespace weft::aten {

void OnDeviceOfCall::enterAlone(const c10::FunctionSchema& schema,
                                std::vector<c10::IValue>& stack) {
  const std::span arguments = std::span(stack).last(schema.arguments().size());
  enter(c10::ArrayRef(arguments.data(), arguments.size()));
  if (!std::exchange(other_, std::nullopt)) return;
  for (size_t i = 0; i < arguments.size(); ++i) {
    c10::IValue& argument = arguments[i];
    if (schema.arguments()[i].name().starts_with("value") && !isWritten(schema.arguments()[i]) &&
        argument.isTensor() && argument.toTensor().dim() == 0) {
      argument = argument.toTensor().to(device());
    }
    note(argument);
  }
  TORCH_CHECK(!other_, "Expected all tensors to be on the same device, but ", schema.name(),
              " got tensors on ", device(), " and ", *other_);
}

void OnDeviceOfCall::enter(c10::ArrayRef<c10::IValue> arguments) {
  for (const c10::IValue& value : arguments) {
    if (value.isDevice() && value.toDevice().type() == kDeviceType)
      on_device_.emplace(checkedIndex(value.toDevice().index()));
  }
  for (const c10::IValue& value : arguments) note(value);
}

void OnDeviceOfCall::note(const c10::IValue& value) {
  if (value.isTensorList() || value.isOptionalTensorList()) {
    for (const c10::IValue& element : value.toListRef()) note(element);
  }
  if (!value.isTensor() || !value.toTensor().defined() || !isOnDevice(value.toTensor())) return;
  const c10::Device place = value.toTensor().device();
  if (!on_device_) on_device_.emplace(place.index());
  if (place.index() != currentDevice()) other_ = place;
}

}  // namespace weft::aten
