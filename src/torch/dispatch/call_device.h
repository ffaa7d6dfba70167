#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <optional>

#include "torch/device/selection.h"

namespace weft::aten {

/// While it exists, the current device is that of one call: the one that an argument names, or else
/// that of its first device tensor. Each kernel that makes storages or records starts with one.
class OnDeviceOfCall {
 public:
  explicit OnDeviceOfCall(c10::ArrayRef<c10::IValue> arguments) {
    if (capabilities().has_several_devices) enter(arguments);
  }
  /// For a call that has to keep to one device. As on CUDA, a single value to store is moved there.
  OnDeviceOfCall(const c10::FunctionSchema& schema, std::vector<c10::IValue>& stack) {
    if (capabilities().has_several_devices) enterAlone(schema, stack);
  }

  /// Whether some of its tensors are on another.
  bool spansDevices() const { return other_.has_value(); }

 private:
  void enter(c10::ArrayRef<c10::IValue> arguments);
  void enterAlone(const c10::FunctionSchema& schema, std::vector<c10::IValue>& stack);
  void note(const c10::IValue& value);

  std::optional<OnDevice> on_device_;
  std::optional<c10::Device> other_;
};

/// For a device tensor.
inline OnDevice onDeviceOf(const at::Tensor& tensor) { return OnDevice(tensor.device().index()); }

}  // namespace weft::aten
