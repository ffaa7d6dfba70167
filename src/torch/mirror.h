#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include "torch/storage.h"

namespace weft::aten {

/// Replaces each tensor in a value, which may be a list.
c10::IValue mapTensors(const c10::IValue& value,
                       c10::function_ref<at::Tensor(const at::Tensor&)> replace);

/// Throws if an argument holds a host tensor that CUDA would not accept either.
void checkDevices(const c10::FunctionSchema& schema, size_t position, const c10::IValue& value);

/// A CPU storage of `bytes` that has no memory yet.
c10::Storage unboundStorage(int64_t bytes);
void bindStorage(const c10::Storage& host, Memory memory);
/// A CPU tensor with `like`'s metadata, on `memory`. With none, it may only be asked for metadata.
at::Tensor hostTensor(const at::Tensor& like, Memory memory = nullptr);

/// The memory of a CPU storage, which is taken over if nothing else holds it and otherwise copied.
Memory takeMemory(c10::Storage host);

/// CPU tensors that stand in for device tensors in a call to a CPU kernel, with no copy. Tensors
/// that share a storage on the device share one here.
class Mirror {
 public:
  struct Entry {
    /// The first device tensor that was seen on the storage.
    at::Tensor device;
    c10::Storage host;
  };

  at::Tensor operator()(const at::Tensor& tensor);
  /// Arguments for a later call. Host tensors are copied, since the program may change them.
  std::vector<c10::IValue> snapshot(c10::ArrayRef<c10::IValue> arguments);
  std::vector<Entry>& entries() { return entries_; }

 private:
  std::vector<Entry> entries_;
};

}  // namespace weft::aten
