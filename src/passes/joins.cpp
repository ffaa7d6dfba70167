#include "passes/joins.h"

#include <algorithm>

#include "ir/expr.h"
#include "passes/placement.h"

namespace weft {
namespace {

/// A smaller one takes less time than further kernels would.
constexpr int64_t kMinSplitElements = int64_t{1} << 16;
/// Narrower pieces would be stored in partial vectors.
constexpr int64_t kMinPieceWidth = 16;

/// A part of a concatenation, whose dimensions the whole has in `order`.
struct Piece {
  NodeId pad;
  Ints order;
};

/// The order in which a View takes the dimensions of its operand, if that is all that it does.
std::optional<Ints> permutationOf(const Graph& graph, NodeId view) {
  const NodeId source = graph.operands(view)[0];
  const Layout seen = graph.layout(view);
  const Layout whole = Layout::rowMajor(graph.sizes(source));
  if (seen.rank() != whole.rank() || graph[view].type != graph[source].type) return std::nullopt;
  Ints unused = identityOrder(whole.rank());
  Ints order;
  for (size_t d = 0; d < seen.rank(); ++d) {
    const auto match = std::ranges::find_if(unused, [&](int64_t own) {
      return whole.sizes[own] == seen.sizes[d] &&
             (seen.sizes[d] == 1 || whole.strides[own] == seen.strides[d]);
    });
    if (match == unused.end()) return std::nullopt;
    order.push_back(*match);
    unused.erase(match);
  }
  return order;
}

/// The pieces of a large concatenation, in order, if its rows are made of wide ones. Choosing
/// layouts may have put permutations among its Pads.
std::vector<Piece> piecesOf(const Graph& graph, NodeId whole) {
  if (graph.elementCount(whole) < kMinSplitElements) return {};
  const int64_t rows = graph.elementCount(whole) / graph.shape(whole).back();
  std::vector<Piece> pieces;
  Ints order = identityOrder(graph[whole].rank);
  for (NodeId id = whole; graph[id].op != Op::Empty; id = graph.operands(id)[1]) {
    if (graph[id].op == Op::View) {
      if (graph[graph.operands(id)[0]].op == Op::Empty) break;
      if (graph[graph.operands(id)[0]].op != Op::Pad) return {};
      const std::optional<Ints> permutation = permutationOf(graph, id);
      if (!permutation) return {};
      order = inOrder(*permutation, order);
      id = graph.operands(id)[0];
    }
    if (graph[id].op != Op::Pad) return {};
    const NodeId inside = graph.operands(id)[0];
    const int64_t width = graph.shape(inside)[order.back()];
    if (width < kMinPieceWidth || graph.elementCount(inside) != rows * width) return {};
    pieces.insert(pieces.begin(), {id, order});
  }
  return pieces;
}

}  // namespace

Rewritten splitStoredJoins(Rewritten program) {
  const Graph& old = program.graph;
  std::map<NodeId, std::vector<Piece>> joins;
  for (NodeId id = 0; id < old.size(); ++id) {
    if (old[id].op != Op::Pad && old[id].op != Op::View) continue;
    if (std::vector<Piece> pieces = piecesOf(old, id); pieces.size() > 1)
      joins.emplace(id, std::move(pieces));
  }
  if (joins.empty()) return program;
  const std::vector<Placement> placements = placeValues(old, program.outputs);
  std::erase_if(joins, [&](const auto& join) {
    return placements[join.first] != Placement::Stage ||
           std::ranges::any_of(join.second, [&](const Piece& piece) {
             return piece.pad != join.first && placements[piece.pad] != Placement::Inline;
           });
  });
  if (joins.empty()) return program;

  return replaceNodes(program, [&](NodeId id, NodeSpan copies, Graph& graph) {
    if (!joins.contains(id)) return kNoNode;
    Expr whole = empty(graph, old[id].type, old.shape(id));
    for (const auto& [pad, order] : joins.at(id)) {
      const Expr piece = Expr(graph, copies[old.operands(pad)[0]]).permute(order);
      const int64_t start = old.attributes(pad)[order.back()];
      whole = update(whole, {piece.sizes(), rowMajorStrides(old.shape(id)), start}, piece);
    }
    return whole.id();
  });
}

}  // namespace weft
