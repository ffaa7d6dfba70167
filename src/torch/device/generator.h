#pragma once

#include <ATen/core/Generator.h>

#include <optional>

#include "runtime/record/trace.h"

namespace weft::aten {

at::Generator makeGenerator(c10::Device place);
/// It serves all devices, so that draws do not depend on where a tensor is.
const at::Generator& defaultGenerator();

/// Takes the next `count` draws from `generator`, or from the default one. Work that is being
/// captured takes its own when it is replayed.
Draws takeDraws(const std::optional<at::Generator>& generator, int64_t count);
/// Whether it is one of the CPU's. Only the CPU's kernels draw from those, and so the values are
/// eager's.
bool isHostGenerator(const std::optional<at::Generator>& generator);
/// One of PyTorch's own generators for one library call: a host generator itself, or else one that
/// is seeded by the next draw.
at::Generator libraryGenerator(const std::optional<at::Generator>& generator);

}  // namespace weft::aten
