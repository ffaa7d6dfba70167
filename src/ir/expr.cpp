#include "ir/expr.h"

#include <algorithm>
#include <array>
#include <bit>

#include "support/immovable.h"

namespace weft {
namespace {

/// Zeros, which at the usual ranks take no allocation.
class ShortInts : Immovable {
 public:
  explicit ShortInts(size_t size) : many_(size > few_.size() ? size : 0), size_(size) {}
  explicit ShortInts(IntSpan values) : ShortInts(values.size()) {
    std::ranges::copy(values, data());
  }

  int64_t& operator[](size_t i) { return data()[i]; }
  operator IntSpan() { return {data(), size_}; }  // NOLINT(google-explicit-constructor)

 private:
  int64_t* data() { return many_.empty() ? few_.data() : many_.data(); }

  std::array<int64_t, 8> few_{};
  Ints many_;
  size_t size_;
};

/// As `Expr::layout`, without its sizes.
struct Selection {
  explicit Selection(Expr value) : source(value.source()), strides(value.rank()) {
    const bool is_view = source.id() != value.id();
    const IntSpan attributes = value.graph().attributes(value.id());
    if (is_view) offset = attributes[value.rank()];
    int64_t stride = 1;
    for (size_t d = value.rank(); d-- > 0; stride *= value.size(d))
      strides[d] = is_view ? attributes[d] : stride;
  }

  Expr source;
  ShortInts strides;
  int64_t offset = 0;
};

/// Size-1 dimensions get stride 0, so that equal selections are equal nodes.
Ints attributesOf(const Layout& layout, size_t index_count = 0) {
  Ints attributes;
  attributes.reserve(2 + layout.rank() + (2 * index_count));
  for (size_t d = 0; d < layout.rank(); ++d) {
    attributes.push_back(layout.sizes[d] == 1 ? 0 : layout.strides[d]);
  }
  attributes.push_back(layout.offset);
  return attributes;
}

void appendIndices(std::span<const Index> indices, IntSpan sizes, std::vector<NodeId>& operands,
                   Ints& attributes) {
  for (const Index& index : indices) {
    operands.push_back(index.value.expand(sizes).id());
    attributes.insert(attributes.end(), {index.axis.extent, index.axis.stride});
  }
}

}  // namespace

bool Expr::hasSizes(IntSpan sizes) const { return std::ranges::equal(graph_->shape(id_), sizes); }

Expr Expr::constant(double value) const { return weft::constant(*graph_, type(), value); }

Expr Expr::source() const {
  // Seeing through an older view would be a new use of memory that may have been overwritten.
  if (op() != Op::View || graph_->precedesPartialWrite(id_)) return *this;
  const Expr operand(*graph_, graph_->operands(id_)[0]);
  return operand.type() == type() ? operand : *this;
}

Layout Expr::layout() const {
  return source().id() == id_ ? Layout::rowMajor(sizes()) : graph_->layout(id_);
}

Expr Expr::expand(IntSpan target) const {
  if (hasSizes(target)) return *this;
  ensure(target.size() >= rank(), "cannot broadcast to fewer dimensions");
  Selection own(*this);
  ShortInts strides(target.size());
  const size_t added = target.size() - rank();
  for (size_t d = 0; d < rank(); ++d) {
    ensure(size(d) == 1 || size(d) == target[added + d], "shapes do not broadcast");
    if (size(d) != 1) strides[added + d] = own.strides[d];
  }
  return view(own.source, target, strides, own.offset, type());
}

Expr Expr::reshape(IntSpan target) const {
  if (hasSizes(target)) return *this;
  ShortInts strides(target.size());
  int64_t stride = 1;
  for (size_t d = target.size(); d-- > 0; stride *= target[d]) strides[d] = stride;
  return view(*this, target, strides, 0, type());
}

Expr Expr::permute(IntSpan order) const {
  Selection own(*this);
  ShortInts sizes(order.size());
  ShortInts strides(order.size());
  for (size_t d = 0; d < order.size(); ++d) {
    sizes[d] = size(order[d]);
    strides[d] = own.strides[order[d]];
  }
  return view(own.source, sizes, strides, own.offset, type());
}

int64_t encodeNumber(DType type, double value) {
  if (isFloat(type)) return std::bit_cast<int64_t>(value);
  return type == DType::Bool ? static_cast<int64_t>(value != 0) : static_cast<int64_t>(value);
}

Expr integerConstant(Graph& graph, DType type, int64_t value) {
  return {graph, graph.add(Op::Constant, type, {}, {}, std::array{value})};
}

Expr constant(Graph& graph, DType type, double value) {
  return integerConstant(graph, type, encodeNumber(type, value));
}

Expr empty(Graph& graph, DType type, IntSpan sizes) {
  return {graph, graph.add(Op::Empty, type, sizes, {})};
}

Expr iota(Graph& graph, IntSpan sizes) {
  return {graph, graph.add(Op::Iota, DType::I64, sizes, {})};
}

Expr coordinate(Graph& graph, IntSpan sizes, size_t dim) {
  Ints line(sizes.size(), 1);
  line[dim] = sizes[dim];
  return iota(graph, line);
}

Expr view(Expr source, IntSpan sizes, IntSpan strides, int64_t offset, DType type) {
  Graph& graph = source.graph();
  if (type == source.type() && offset == 0 && source.hasSizes(sizes) && isRowMajor(sizes, strides))
    return source;
  ShortInts attributes(sizes.size() + 1);
  for (size_t d = 0; d < sizes.size(); ++d) attributes[d] = sizes[d] == 1 ? 0 : strides[d];
  attributes[sizes.size()] = offset;
  // The sizes may be those of a node, which adding another can move.
  return {graph, graph.add(Op::View, type, ShortInts(sizes), std::array{source.id()}, attributes)};
}

Expr withoutReshapes(Expr value) {
  const Graph& graph = value.graph();
  while (value.source().id() != value.id() &&
         graph.elementCount(value.id()) == graph.elementCount(value.source().id()) &&
         isRowMajor(graph.shape(value.id()), graph.attributes(value.id()))) {
    value = value.source();
  }
  return value;
}

Strided stridedOf(Expr value) {
  // Deeper chains are rare, and would make recording quadratic.
  constexpr size_t kMaxViews = 6;
  std::array<Expr, kMaxViews> views;
  size_t count = 0;
  for (; count < kMaxViews && value.source().id() != value.id(); value = value.source()) {
    views[count++] = value;
  }
  Strided result{value, count == 0 ? Layout::rowMajor(value.sizes()) : views[count - 1].layout()};
  for (size_t i = count; i-- > 1;) {
    const Layout outer = views[i - 1].layout();
    const std::optional<Layout> both = compose(outer, result.layout);
    result = both ? Strided{result.source, *both} : Strided{views[i], outer};
  }
  return result;
}

Expr anchor(Expr value) {
  const NodeId id = value.id();
  return {value.graph(), value.graph().addLike(Op::Anchor, value.type(), id, {&id, 1})};
}

Expr inMemory(Expr value) {
  const NodeId id = withoutReshapes(value).id();
  return {value.graph(), value.graph().add(Op::Keep, value.type(), value.sizes(), {&id, 1})};
}

Expr resultOfRoutine(Graph& graph, NodeId routine, IntSpan sizes) {
  constexpr std::array<int64_t, 1> kPreallocated{1};
  return {graph, graph.add(Op::Result, graph[routine].type, sizes, {&routine, 1}, kPreallocated)};
}

Expr pad(Expr inside, Expr outside, IntSpan sizes, IntSpan starts) {
  Graph& graph = inside.graph();
  if (inside.hasSizes(sizes)) return inside;
  return {graph,
          graph.add(Op::Pad, inside.type(), sizes, std::array{inside.id(), outside.id()}, starts)};
}

Expr reduce(Op combiner, Expr source, DimMask dims, bool unrolled) {
  Graph& graph = source.graph();
  ShortInts sizes(graph.shape(source.id()));
  DimMask reduced = 0;
  for (size_t d = 0; d < source.rank(); ++d) {
    if ((dims & dimBit(d)) == 0 || sizes[d] == 1) continue;
    reduced |= dimBit(d);
    sizes[d] = 1;
  }
  if (reduced == 0) return source;
  const std::array attributes{static_cast<int64_t>(combiner), static_cast<int64_t>(reduced),
                              static_cast<int64_t>(unrolled)};
  return {graph, graph.add(Op::Reduce, source.type(), sizes, std::array{source.id()}, attributes)};
}

Expr scan(Op combiner, Expr source, size_t dim) {
  Graph& graph = source.graph();
  if (source.rank() == 0 || source.size(dim) == 1) return source;
  const std::array attributes{static_cast<int64_t>(combiner), static_cast<int64_t>(dimBit(dim))};
  return {graph,
          graph.add(Op::Scan, source.type(), source.sizes(), std::array{source.id()}, attributes)};
}

Expr gather(Expr source, const Layout& layout, std::span<const Index> indices) {
  Graph& graph = source.graph();
  std::vector<NodeId> operands{source.id()};
  Ints attributes = attributesOf(layout, indices.size());
  appendIndices(indices, layout.sizes, operands, attributes);
  return {graph, graph.add(Op::Gather, source.type(), layout.sizes, operands, attributes)};
}

Expr update(Expr base, const Layout& region, Expr value) {
  // Following the region's memory order makes the stores contiguous where they can be.
  const Ints order = region.memoryOrder();
  return scatter(base, region.permuted(order), {}, value.expand(region.sizes).permute(order),
                 kOverwrite);
}

Expr scatter(Expr base, const Layout& region, std::span<const Index> indices, Expr value,
             Op combiner) {
  Graph& graph = base.graph();
  std::vector<NodeId> operands{base.id(), value.expand(region.sizes).id()};
  const Op op = indices.empty() && combiner == kOverwrite ? Op::Update : Op::Scatter;
  Ints attributes = attributesOf(region, indices.size());
  if (op == Op::Scatter) attributes.push_back(static_cast<int64_t>(combiner));
  appendIndices(indices, region.sizes, operands, attributes);
  return {graph, graph.add(op, base.type(), base.sizes(), operands, attributes)};
}

Expr pointwise(Op op, std::initializer_list<Expr> operands) {
  const Expr* widest = std::ranges::max_element(operands, {}, &Expr::rank);
  Graph& graph = widest->graph();
  const bool aligned = std::ranges::all_of(operands, [&](const Expr& operand) {
    return operand.rank() == 0 ||
           std::ranges::equal(graph.shape(operand.id()), graph.shape(widest->id()));
  });
  ShortInts sizes(graph.shape(widest->id()));
  for (const Expr& operand : operands) {
    const size_t added = widest->rank() - operand.rank();
    for (size_t d = 0; !aligned && d < operand.rank(); ++d) {
      if (operand.size(d) != 1) sizes[added + d] = operand.size(d);
    }
  }

  std::array<NodeId, 3> ids{};
  size_t count = 0;
  for (const Expr& operand : operands) {
    ids[count++] = aligned || operand.rank() == 0 ? operand.id() : operand.expand(sizes).id();
  }
  const DType type = isComparison(op) ? DType::Bool : std::rbegin(operands)->type();
  return {graph, graph.addLike(op, type, ids[widest - operands.begin()], {ids.data(), count})};
}

}  // namespace weft
