#pragma once

#include <torch/library.h>

namespace weft::emulator {

/// CPU kernels for CUDA's fused attention operators. They insist on what the real ones take for
/// granted about their arguments, and give their results the same shapes.
void addAttention(torch::Library& library);
/// CUDA's choice among them: the first that is enabled and suits, in the program's order.
void addAttentionChoice(torch::Library& library);

}  // namespace weft::emulator
