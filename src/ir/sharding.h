#pragma once

#include "ir/attributes.h"
#include "ir/expr.h"

namespace weft {

/// Devices, laid out row-major along some axes.
struct Mesh {
  Ints sizes;
  Ints devices;

  friend bool operator==(const Mesh&, const Mesh&) = default;
};

/// How a value is shared out among the devices of a mesh. Along the axes that split nothing, each
/// device has the same part. A Shard's Result is its operand, laid out so.
struct Sharding {
  /// Cuts a dimension into `size` parts. These run along a factor of one of the mesh's axes, which
  /// follows factors whose product is `outer`.
  struct Split {
    int64_t dim = 0;
    int64_t axis = 0;
    int64_t outer = 1;
    int64_t size = 1;

    friend bool operator==(const Split&, const Split&) = default;
  };

  Mesh mesh;
  /// Of two for one dimension, the later cuts the parts of the earlier.
  std::vector<Split> splits;

  static Sharding of(const Graph& graph, NodeId id);
  Ints attributes() const;

  /// Into how many parts each of `rank` dimensions is cut.
  Ints partCounts(size_t rank) const;
  /// Which of those the device at a row-major position in the mesh has.
  Ints partAt(int64_t position, size_t rank) const;
  /// The sharding that gives each position its entry of `parts`, if there is one.
  static std::optional<Sharding> fromParts(const Mesh& mesh, std::span<const Ints> parts);

  friend bool operator==(const Sharding&, const Sharding&) = default;
};

Expr sharded(Expr value, const Sharding& sharding);

}  // namespace weft
