#pragma once

#include "ir/graph.h"

namespace weft {

/// An innermost dimension of at most this many elements is a class of its own: it is unrolled or
/// stepped through, and another dimension fills the vectors.
inline constexpr int64_t kTinyExtent = 4;

enum class Placement : uint8_t {
  Dead,      ///< Nothing needs it.
  Inline,    ///< Computed again inside each reader.
  Stage,     ///< Computed once, by a loop of its own that fusion may still merge with its readers'.
  External,  ///< Comes from outside the generated code: an input, a call or its result.
};

/// Decides which values are computed once. These are the ones that must reach memory, and the ones
/// whose readers would repeat too much work. The decision rests on structure rather than on sizes,
/// so that a new shape leads to the same kernels.
///
///   %0 = Input f32[8] slot 0
///   %1 = Exp f32[8] %0
///   %2 = View f32[4, 8] %1 strides [0, 1] offset 0
///   %3 = Neg f32[4, 8] %2
/// becomes, since each exponential is read four times,
///   %0 External, %1 Stage, %2 Inline, %3 Stage
std::vector<Placement> placeValues(const Graph& graph, NodeSpan outputs);

}  // namespace weft
