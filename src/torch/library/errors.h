#pragma once

#include <exception>

#include "runtime/record/check.h"

// PyTorch's errors and warnings, on their way from the executor to the program.

namespace weft::aten {

std::exception_ptr errorOf(ErrorKind kind, const std::string& message);
bool isTorchOutOfMemory(const std::exception_ptr& error);
/// A copy of the same type, whose message goes on with `context`.
std::exception_ptr withContext(const std::exception_ptr& error, const char* context);

/// From now on, the calling thread's warnings are kept for `issueHeldWarnings`.
void holdThisThreadsWarnings();
/// As the calling thread's own, so that they reach its interpreter.
void issueHeldWarnings();

}  // namespace weft::aten
