#include "passes/product_sums.h"

#include <algorithm>
#include <utility>

#include "ir/contraction.h"

namespace weft {
namespace {

constexpr size_t kMinJoinedProducts = 4;
/// The factors stay in memory until the last of them is there.
constexpr int64_t kMaxJoinedBytes = int64_t{32} << 20;

/// What a matrix is known to be: `base` plus the products, or the transpose of that.
struct ProductSum {
  std::vector<NodeId> products;
  int64_t factor_bytes = 0;
  bool is_transposed = false;
  NodeId base = kNoNode;
  bool is_base_transposed = false;
};

Expr transposedIf(bool transposes, Expr matrix) {
  return transposes ? matrix.permute(Ints{1, 0}) : matrix;
}

class SumFinder {
 public:
  SumFinder(const Graph& graph, NodeSpan outputs)
      : graph_(graph), readers_(countReaders(graph, outputs)), sums_(graph.size()) {}

  /// For each node. A sum that is part of a longer one is left empty.
  std::vector<ProductSum> run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (readers_[id] == 0 || graph_[id].rank != 2) continue;
      if (graph_[id].op == Op::Result) start(id);
      if (graph_[id].op == Op::View) transpose(id);
      if (graph_[id].op == Op::Add) extend(id);
    }
    return std::move(sums_);
  }

 private:
  bool canAbsorb(NodeId id) const { return readers_[id] == 1 && !sums_[id].products.empty(); }

  void start(NodeId result) {
    const NodeId call = graph_.operands(result)[0];
    if (graph_[call].op != Op::Contract) return;
    const Contraction shape = Contraction::of(graph_, call);
    const int64_t factors = (shape.rows() + shape.columns()) * shape.depth();
    if (shape.batch() == 1 && shape.left.rank() == 3 && shape.right.rank() == 3 &&
        shape.depth_rank == 1 && shape.margins.empty() &&
        graph_[graph_.operands(call)[1]].type == graph_[call].type &&
        2 * factors <= graph_.elementCount(result)) {
      sums_[result] = {{call}, factors * byteSize(graph_[call].type)};
    }
  }

  void transpose(NodeId view) {
    const NodeId source = graph_.operands(view)[0];
    if (!canAbsorb(source) || graph_[source].type != graph_[view].type ||
        graph_.layout(view) != Layout::rowMajor(graph_.sizes(source)).permuted(Ints{1, 0})) {
      return;
    }
    sums_[view] = std::exchange(sums_[source], {});
    sums_[view].is_transposed = !sums_[view].is_transposed;
  }

  void extend(NodeId add) {
    const auto isLastTerm = [&](NodeId id) { return canAbsorb(id) && sums_[id].base == kNoNode; };
    NodeId rest = graph_.operands(add)[0];
    NodeId term = graph_.operands(add)[1];
    if (!isLastTerm(term)) std::swap(rest, term);
    if (!isLastTerm(term) || graph_[rest].rank != 2) return;
    ProductSum last = std::exchange(sums_[term], {});
    if (canAbsorb(rest) && sums_[rest].is_transposed == last.is_transposed &&
        sums_[rest].factor_bytes + last.factor_bytes <= kMaxJoinedBytes) {
      ProductSum& sum = sums_[add] = std::exchange(sums_[rest], {});
      sum.products.insert(sum.products.end(), last.products.begin(), last.products.end());
      sum.factor_bytes += last.factor_bytes;
    } else {
      last.base = rest;
      last.is_base_transposed = last.is_transposed;
      sums_[add] = std::move(last);
    }
  }

  const Graph& graph_;
  std::vector<uint32_t> readers_;
  std::vector<ProductSum> sums_;
};

/// Factors over the batch, their lines and their depth, one after the other along the depth.
Strided joinFactors(const std::vector<Strided>& factors) {
  Ints sizes = factors[0].layout.sizes;
  sizes[2] = 0;
  for (const Strided& factor : factors) sizes[2] += factor.layout.sizes[2];
  const bool is_depth_outer = factors[0].layout.strides[2] > factors[0].layout.strides[1];
  const Ints order = is_depth_outer ? Ints{0, 2, 1} : Ints{0, 1, 2};
  const Ints stored = Layout::rowMajor(sizes).permuted(order).sizes;
  const Layout whole = Layout::rowMajor(stored).permuted(order);

  Expr joined = empty(factors[0].source.graph(), factors[0].source.type(), stored);
  Layout region = whole;
  for (const auto& [source, layout] : factors) {
    region.sizes = layout.sizes;
    joined =
        update(joined, region.permuted(order), view(source, layout.permuted(order), source.type()));
    region.offset += layout.sizes[2] * whole.strides[2];
  }
  return {joined, whole};
}

Expr joinProducts(const Graph& old, const ProductSum& sum, NodeSpan copies, Graph& graph) {
  std::vector<Strided> lefts;
  std::vector<Strided> rights;
  for (const NodeId call : sum.products) {
    const Contraction shape = Contraction::of(old, call);
    lefts.push_back({{graph, copies[old.operands(call)[0]]}, shape.left});
    rights.push_back({{graph, copies[old.operands(call)[1]]}, shape.right});
  }
  const Strided left = joinFactors(lefts);
  const Strided right = joinFactors(rights);
  Expr total = contract(left.source, right.source, {left.layout, right.layout});
  if (sum.base != kNoNode) {
    total = transposedIf(sum.is_base_transposed, {graph, copies[sum.base]}) + total;
  }
  return transposedIf(sum.is_transposed, total);
}

}  // namespace

Rewritten joinProductSums(Rewritten program) {
  const Graph& old = program.graph;
  const std::vector<ProductSum> sums = SumFinder(old, program.outputs).run();
  const auto isLong = [](const ProductSum& sum) {
    return sum.products.size() >= kMinJoinedProducts;
  };
  if (std::ranges::none_of(sums, isLong)) return program;
  return replaceNodes(program, [&](NodeId id, NodeSpan copies, Graph& graph) {
    return isLong(sums[id]) ? joinProducts(old, sums[id], copies, graph).id() : kNoNode;
  });
}

}  // namespace weft
