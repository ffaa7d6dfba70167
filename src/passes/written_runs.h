#pragma once

#include <optional>

#include "ir/graph.h"

namespace weft {

/// Where a partial write lands, as runs of bytes that the host can list before it is made.
struct WrittenRuns {
  /// Moves each run by an entry of `source`, clamped, along an axis whose stride is in bytes.
  struct Index {
    NodeId source;
    /// The entry for each run.
    Layout entries;
    IndexedAxis axis;
  };

  /// In bytes.
  Layout starts;
  int64_t run_bytes = 0;
  std::vector<Index> indices;

  /// `addresses` is indexed by node.
  Ints listOffsets(std::span<std::byte* const> addresses) const;
};

/// The value that an index of a Scatter is, or is a view of.
NodeId sourceOfIndex(const Graph& graph, NodeId index);

/// Nothing unless keeping what a partial write replaces costs far less than copying its base.
std::optional<WrittenRuns> runsOfSmallWrite(const Graph& graph, NodeId write);

}  // namespace weft
