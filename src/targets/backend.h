#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/CachingDeviceAllocator.h>

#include "runtime/run/target.h"

namespace weft {

/// What sets the kernels of one of PyTorch's own devices apart. The defaults are the host's.
struct LibraryTraits {
  c10::DeviceType device_type = c10::kCPU;
  /// Autocast's, unless the program names one.
  c10::ScalarType autocast_type = c10::kBFloat16;
  /// Some assert on a bad index, which ends the process's use of the device.
  bool asserts_on_bad_data = false;
  /// Every one that takes floats takes those of 16 bits.
  bool covers_narrow_floats = false;
  /// Attention has fused kernels besides flash, and chooses among them as it runs.
  bool has_several_attentions = false;
};

/// A target as PyTorch sees it: with the *library*, that one of PyTorch's own devices which runs
/// the operators that have no lowering. The defaults suit a target whose library is the host's.
class Backend {
 public:
  explicit Backend(std::unique_ptr<Target> target, const LibraryTraits& library = {})
      : target(std::move(target)), library(library) {}
  virtual ~Backend() = default;

  // These three open nothing.
  virtual int deviceCount() const { return 1; }
  virtual std::string describeDeviceCount() const {
    return "PyTorch sees " + std::to_string(deviceCount()) + " GPUs";
  }
  /// Why a device cannot be used, if it cannot: such as "PyTorch sees no GPU".
  virtual std::optional<std::string> obstacle(int /*device*/) const { return std::nullopt; }

  /// The library's, if the target's memory comes from there. It then tells the profiler itself.
  virtual c10::DeviceAllocator* sharedAllocator() const { return nullptr; }

  /// Computes an operator that the library has no kernel for, with others. For any other operator
  /// it returns false, and does nothing.
  virtual bool callSubstitute(const c10::OperatorHandle& /*op*/,
                              torch::jit::Stack& /*stack*/) const {
    return false;
  }
  /// See `LibraryCall`. `arguments` are library tensors, on `inputs` or else on results' storages.
  virtual std::string signatureOf(const c10::OperatorHandle& /*op*/,
                                  c10::ArrayRef<c10::IValue> /*arguments*/,
                                  c10::ArrayRef<c10::Storage> /*inputs*/) const {
    return {};
  }
  /// Runs `call` with a raw stream as the current one. Returns whether it allocated nothing.
  virtual bool capture(void* /*stream*/, c10::function_ref<void()> /*call*/) const { return false; }

  const std::unique_ptr<Target> target;
  const LibraryTraits library;
};

/// Whether attention over these is well formed, as far as they go.
inline bool haveMatchingHeads(const at::Tensor& query, const at::Tensor& key,
                              const at::Tensor& value) {
  const auto matches = [&](const at::Tensor& tensor) {
    return tensor.dim() == 4 && tensor.numel() > 0 && tensor.dtype() == query.dtype() &&
           tensor.size(0) == query.size(0) && tensor.size(3) == query.size(3);
  };
  return matches(query) && matches(key) && matches(value) && query.is_floating_point() &&
         key.sizes() == value.sizes() && query.size(1) % key.size(1) == 0;
}

}  // namespace weft
