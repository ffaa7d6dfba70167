#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include "torch/device/storage.h"

namespace weft::aten {

/// Replaces each tensor in a value, which may be a list.
c10::IValue mapTensors(const c10::IValue& value,
                       c10::function_ref<at::Tensor(const at::Tensor&)> replace);

void forEachTensor(const c10::IValue& value, c10::function_ref<void(const at::Tensor&)> visit);
bool isWritten(const c10::Argument& argument);

/// How a call is made on other tensors than its own, such as wider ones or the host's.
struct Substitution {
  c10::function_ref<at::Tensor(const at::Tensor& argument, bool is_written)> to_copy;
  c10::function_ref<void(const at::Tensor& argument, const at::Tensor& copy)> write_back;
  /// For a result that is not a written argument.
  c10::function_ref<at::Tensor(const at::Tensor& result)> from_copy;
};
void callOnCopies(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                  c10::function_ref<void()> call, const Substitution& substitution);

/// Throws if an argument holds a host tensor that CUDA would not accept either.
void checkDevices(const c10::FunctionSchema& schema, size_t position, const c10::IValue& value);

/// A CPU tensor with `like`'s metadata, which is all that it may be asked for.
at::Tensor hostTensor(const at::Tensor& like);

// A library tensor is one of PyTorch's own, on the device that runs library calls: see `Backend`.

void bindStorage(const c10::Storage& library, Memory memory);
/// A library tensor with `like`'s metadata, on `memory` or on none yet.
at::Tensor libraryTensor(const at::Tensor& like, Memory memory = nullptr);

/// The memory of a library storage. It is taken over if nothing else holds it, and else copied.
Memory takeMemory(c10::Storage library);

/// Library tensors that stand in for device tensors in a call to PyTorch's kernel, with no copy.
/// Tensors that share a storage on the device share one here.
class Mirror {
 public:
  struct Entry {
    /// The first device tensor that was seen on the storage.
    at::Tensor device;
    c10::Storage library;
  };

  at::Tensor operator()(const at::Tensor& tensor);
  /// Arguments for a later call. Host tensors are copied, since the program may change them.
  std::vector<c10::IValue> snapshot(c10::ArrayRef<c10::IValue> arguments);
  std::vector<Entry>& entries() { return entries_; }

 private:
  std::vector<Entry> entries_;
};

}  // namespace weft::aten
