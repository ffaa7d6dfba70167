#include "passes/written_runs.h"

#include <algorithm>

namespace weft {
namespace {

/// Copying less takes no longer than finding the runs.
constexpr int64_t kMinUndoneBase = int64_t{64} << 10;
/// A run costs as much as copying this many more bytes.
constexpr int64_t kRunOverheadBytes = 128;

int64_t offsetOfElement(const Layout& layout, int64_t number) {
  int64_t offset = layout.offset;
  for (size_t d = layout.rank(); d-- > 0; number /= layout.sizes[d])
    offset += number % layout.sizes[d] * layout.strides[d];
  return offset;
}

void dropLastDimension(Layout& layout) {
  layout.sizes.pop_back();
  layout.strides.pop_back();
}

}  // namespace

Ints WrittenRuns::listOffsets(std::span<std::byte* const> addresses) const {
  Ints offsets(product(starts.sizes));
  for (int64_t run = 0; run < std::ssize(offsets); ++run) {
    offsets[run] = offsetOfElement(starts, run);
    for (const auto& [source, entries, axis] : indices) {
      const auto* values = reinterpret_cast<const int64_t*>(addresses[source]);
      offsets[run] += axis.stride * std::clamp<int64_t>(values[offsetOfElement(entries, run)], 0,
                                                        axis.extent - 1);
    }
  }
  return offsets;
}

NodeId sourceOfIndex(const Graph& graph, NodeId index) {
  return graph[index].op == Op::View ? graph.operands(index)[0] : index;
}

std::optional<WrittenRuns> runsOfSmallWrite(const Graph& graph, NodeId write) {
  if (graph.byteCount(write) < kMinUndoneBase) return std::nullopt;
  const int64_t width = byteSize(graph[graph.regionOf(write)].type);
  WrittenRuns runs{graph.layout(write), width};
  runs.starts.offset *= width;
  for (int64_t& stride : runs.starts.strides) stride *= width;
  for (const NodeId index : graph.indices(write)) {
    const NodeId source = sourceOfIndex(graph, index);
    const Layout entries =
        source == index ? Layout::rowMajor(graph.sizes(index)) : graph.layout(index);
    const IndexedAxis axis = graph.indexedAxis(write, runs.indices.size());
    runs.indices.push_back(
        {source, entries.expanded(runs.starts.sizes), {axis.extent, axis.stride * width}});
  }
  const auto stays = [](const WrittenRuns::Index& index) {
    return index.entries.strides.back() == 0;
  };
  while (runs.starts.rank() > 0 &&
         (runs.starts.sizes.back() == 1 || (runs.starts.strides.back() == runs.run_bytes &&
                                            std::ranges::all_of(runs.indices, stays)))) {
    runs.run_bytes *= runs.starts.sizes.back();
    dropLastDimension(runs.starts);
    for (WrittenRuns::Index& index : runs.indices) dropLastDimension(index.entries);
  }
  const int64_t cost = product(runs.starts.sizes) * (runs.run_bytes + kRunOverheadBytes);
  if (2 * cost > graph.byteCount(write)) return std::nullopt;
  return runs;
}

}  // namespace weft
