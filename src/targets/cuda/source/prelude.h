#pragma once

#include <string_view>

namespace weft::cuda {

/// CUDA C++ that follows the definitions of `Index` and `V` in each kernel. It includes nothing,
/// since no toolkit need be installed.
std::string_view prelude();

/// The whole source of a kernel that copies a buffer, but for some evenly spaced runs of bytes. Its
/// words are the target, the source, the length, and the runs' start, length, spacing and end.
std::string_view copySource();
inline constexpr int kCopiedBytesPerThread = 16;

}  // namespace weft::cuda
