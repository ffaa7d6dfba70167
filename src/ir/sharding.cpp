#include "ir/sharding.h"

#include <algorithm>
#include <array>

namespace weft {

Sharding Sharding::of(const Graph& graph, NodeId id) {
  AttributeReader in(graph.attributes(id));
  Sharding result{{in.counted(), in.counted()}};
  while (!in.isDone())
    result.splits.push_back({in.number(), in.number(), in.number(), in.number()});
  return result;
}

Ints Sharding::attributes() const {
  Ints all;
  appendCounted(all, mesh.sizes);
  appendCounted(all, mesh.devices);
  for (const Split& s : splits) all.insert(all.end(), {s.dim, s.axis, s.outer, s.size});
  return all;
}

Ints Sharding::partCounts(size_t rank) const {
  Ints counts(rank, 1);
  for (const Split& split : splits) counts[split.dim] *= split.size;
  return counts;
}

Ints Sharding::partAt(int64_t position, size_t rank) const {
  const Ints strides = rowMajorStrides(mesh.sizes);
  Ints part(rank);
  for (const auto& [dim, axis, outer, size] : splits) {
    const int64_t stride = strides[axis] * mesh.sizes[axis] / (outer * size);
    part[dim] = (part[dim] * size) + (position / stride % size);
  }
  return part;
}

std::optional<Sharding> Sharding::fromParts(const Mesh& mesh, std::span<const Ints> parts) {
  // One step along each factor of each axis shows which dimension it cuts, and how coarsely.
  std::vector<std::pair<int64_t, Split>> factors;
  const Ints strides = rowMajorStrides(mesh.sizes);
  for (int64_t axis = 0; axis < std::ssize(mesh.sizes); ++axis) {
    const int64_t whole = mesh.sizes[axis];
    for (int64_t inner = 1; inner < whole;) {
      const Ints& first = parts[inner * strides[axis]];
      // A factor goes on for as long as each step adds the same.
      const auto isInLine = [&](int64_t steps) {
        return std::ranges::equal(parts[steps * inner * strides[axis]], first,
                                  [&](int64_t part, int64_t unit) { return part == steps * unit; });
      };
      int64_t size = 2;
      while (size * inner < whole && isInLine(size)) ++size;
      if (whole % (size * inner) != 0) return std::nullopt;
      const auto moved = std::ranges::find_if(first, [](int64_t part) { return part != 0; });
      if (moved != first.end())
        factors.push_back({*moved, {moved - first.begin(), axis, whole / (size * inner), size}});
      inner *= size;
    }
  }
  std::ranges::sort(factors, {}, [](const auto& f) { return std::pair(f.second.dim, -f.first); });
  Sharding result{mesh};
  for (const auto& factor : factors) result.splits.push_back(factor.second);
  for (int64_t position = 0; position < std::ssize(parts); ++position) {
    if (result.partAt(position, parts[0].size()) != parts[position]) return std::nullopt;
  }
  return result;
}

Expr sharded(Expr value, const Sharding& sharding) {
  Graph& graph = value.graph();
  return resultOfRoutine(
      graph, graph.add(Op::Shard, value.type(), {}, std::array{value.id()}, sharding.attributes()),
      value.sizes());
}

}  // namespace weft
