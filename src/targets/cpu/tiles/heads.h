#pragma once

#include "targets/cpu/tiles/multiplier.h"

namespace weft::cpu {

/// An operand or a result of attention, over batch, heads, positions and features.
struct Heads {
  NodeId node = kNoNode;
  Layout layout;
  int64_t element_bytes = 0;

  static Heads of(const Graph& graph, NodeId node, Layout layout) {
    return {node, std::move(layout), byteSize(graph[node].type)};
  }
  /// A result has its heads inside its positions.
  static Heads ofResult(const Graph& graph, NodeId node) {
    return of(graph, node, Layout::rowMajor(graph.sizes(node)).permuted(Ints{0, 2, 1, 3}));
  }
  static Heads ofNumberPerQuery(const Graph& graph, NodeId node, const Layout& query) {
    return of(graph, node, Layout::rowMajor({query.sizes[0], query.sizes[1], query.sizes[2], 1}));
  }

  bool exists() const { return node != kNoNode; }
  int64_t count() const { return layout.sizes[1]; }
  int64_t positions() const { return layout.sizes[2]; }

  /// One head, over positions and features. `addresses` is indexed by node.
  MatrixView matrix(std::span<std::byte* const> addresses, int64_t batch, int64_t head) const {
    if (!exists()) return {};
    const Ints& strides = layout.strides;
    const int64_t offset = layout.offset + (batch * strides[0]) + (head * strides[1]);
    return {addresses[node] + (offset * element_bytes), strides[2] * element_bytes,
            strides[3] * element_bytes};
  }
};

}  // namespace weft::cpu
