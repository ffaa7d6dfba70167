#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "torch/library/mirror.h"

// The two ways to run the library's kernel for an operator, on the device's own memory.

namespace weft::aten {

/// Whether bad data, or a type that the kernel lacks, can make a call throw.
enum class Fallible : bool { No, Yes };

/// Records a call of an operator that writes to no argument. `results` are new device tensors that
/// say what it will return; an undefined one is ignored.
void deferCall(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
               c10::ArrayRef<at::Tensor> results, Fallible fallible);

/// Records a call of an `out=` operator, whose last `out_count` arguments are new device tensors of
/// the right sizes.
void deferOutCall(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                  size_t out_count, Fallible fallible);

/// Waits for the arguments and runs any operator, as a boxed kernel does.
void callAtOnce(const c10::OperatorHandle& op, torch::jit::Stack* stack);

/// Calls the CPU kernel and nothing above it.
void callOnHost(const c10::OperatorHandle& op, torch::jit::Stack& stack);
/// The same for library tensors, wherever they are. If the library has no kernel for them, or the
/// generator is the host's, the host's kernel runs on copies, and the metrics say so. `stack` holds
/// just the arguments.
void callLibrary(const c10::OperatorHandle& op, torch::jit::Stack& stack);
/// For a call with sparse tensors, whose kernel the dispatcher has to find.
void callSparseLibrary(const c10::OperatorHandle& op, torch::jit::Stack& stack);

}  // namespace weft::aten
