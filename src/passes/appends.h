#pragma once

#include "ir/graph.h"

namespace weft {

/// An input whose only use is to be made longer, such as a cache of keys.
struct Growth {
  NodeId input = kNoNode;
  size_t dim = 0;
  /// Concatenations of two pieces. Each adds rows to the one before, and the first to the input.
  std::vector<NodeId> joins;
  /// Whether a thin Attend reads one of them.
  bool is_attended = false;
  /// How many rows its memory has room for, which is more than it needs. The caller fills it in.
  int64_t capacity = 0;
};

std::vector<Growth> findGrowth(const Graph& graph, NodeSpan outputs);

/// For inputs that are in memory with room to spare, turns each concatenation into an Append.
/// Attention reads the room in place, and any other reader gets a view of it. Lengths are added to
/// `scalars`, so that a step of decoding is the same graph for as long as the room lasts.
///
/// Every node keeps its number. An output that was a concatenation becomes the whole room.
///
///   %0 = Input f32[2, 5] slot 0
///   %1 = Input f32[2, 1] slot 1
///   %2 = Empty f32[2, 6]
///   %3 = Pad f32[2, 6] %0 %2 at [0, 0]
///   %4 = Pad f32[2, 6] %1 %3 at [0, 5]
///   %5 = Neg f32[2, 6] %4
/// becomes, with a capacity of 8,
///   %0 = Input f32[2, 8] slot 0
///   %1 = Input f32[2, 1] slot 1
///   %2 = Append f32[] %0 %1 slot 0 along 1 rows [2, 1] strides [1, 1] offset 0
///   %3 = Result f32[2, 8] %2
///   %4 = View f32[2, 6] %3 strides [8, 1] offset 0
///   %5 = Neg f32[2, 6] %4
Graph appendInPlace(const Graph& graph, std::span<const Growth> growths, std::span<NodeId> outputs,
                    Ints& scalars);

}  // namespace weft
