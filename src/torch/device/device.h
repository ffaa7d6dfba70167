#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>

#include "runtime/runtime.h"
#include "torch/device/storage.h"

namespace weft::aten {

/// The device's own, or else the calling thread's nested one.
Runtime& runtime();
inline Tracer& tracer() { return runtime().tracer; }
inline Waiter& waiter() { return runtime().waiter; }
inline Executor& executor() { return runtime().executor; }
inline Metrics& metrics() { return runtime().metrics; }
Host& host();

/// While it exists, the calling thread's operators go to a nested Runtime. The tensors that they
/// make must not outlive it.
class NestedDevice : Immovable {
 public:
  NestedDevice();
  ~NestedDevice();

  /// The user's line that the next operators work for. No interpreter is asked meanwhile.
  CallSite site;
  /// Where they take their random numbers from.
  Draws draws{};

 private:
  friend Runtime& runtime();

  Runtime runtime_;
};

/// Null if the calling thread has none.
NestedDevice* nestedDevice();

/// Makes "weft" PyTorch's PrivateUse1 device. Calling it again does nothing.
void registerDevice();

/// What the device needs from an interpreter, if the program has one.
struct Interpreter {
  /// Runs a wait without the interpreter's lock.
  void (*block)(const std::function<void()>& wait) = [](const auto& wait) { wait(); };
  /// Throws if the user has interrupted the program.
  void (*check_signals)() = [] {};
  /// The user's line on this thread, or else on the one that it works for. It takes the
  /// interpreter's lock.
  CallSite (*call_site)(pthread_t principal) = [](pthread_t /*principal*/) { return CallSite(); };
  void (*refuse_sync)(const std::string& message) = [](const std::string& message) {
    throw std::runtime_error(message);
  };
  /// Lets go of the gradients and optimizer state that eager, given a failure, would not have made.
  void (*forget_undone)(const Failure& failure) = [](const Failure& /*failure*/) {};
  /// Where a symbolic number is given for a tensor, PyTorch wraps a dummy. This finds the number,
  /// or gives None.
  c10::IValue (*number_behind)(const at::Tensor& wrapped) = [](const at::Tensor& /*wrapped*/) {
    return c10::IValue();
  };
};

void setInterpreter(const Interpreter& interpreter);
const Interpreter& interpreter();

/// Where an operator that is being recorded comes from, for an error that it may raise later. Not
/// to be called with the recorder held.
std::string describeOrigin(const std::string& operator_name);

}  // namespace weft::aten
