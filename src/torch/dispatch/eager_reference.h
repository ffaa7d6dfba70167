#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "torch/device/device.h"
#include "torch/dispatch/lowering.h"

namespace weft::aten {

/// Goes around a lowering, within its Recording, and records eager's kernel as its reference.
class ReferenceRecorder {
 public:
  /// `origin` is as from `describeOrigin`. The arguments must outlive this.
  ReferenceRecorder(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                    std::string origin);

  void finish(c10::ArrayRef<Tensor> results);

 private:
  struct Before {
    int64_t bytes;
    NodeId value;
  };

  const c10::OperatorHandle& op_;
  c10::ArrayRef<c10::IValue> arguments_;
  std::string origin_;
  NodeId first_ = recorder().graph().size();
  size_t draws_ = recorder().trace().draws.size();
  std::map<const c10::StorageImpl*, Before> before_;
};

}  // namespace weft::aten
