#include "passes/padded_sums.h"

#include <algorithm>

#include "ir/expr.h"

namespace weft {
namespace {

/// Fewer terms fuse into one small kernel.
constexpr int kMinScatteredTerms = 7;
/// How many times larger than a term the whole has to be.
constexpr int64_t kMinPaddingFactor = 4;

/// A node that adds a padded value to the sum so far.
struct Term {
  NodeId rest = kNoNode;
  NodeId pad = kNoNode;
  /// Whether `rest` is an earlier term of the same sum, which nothing else reads.
  bool continues = false;
  bool is_scattered = false;
};

bool isSmallInZeros(const Graph& graph, NodeId id) {
  if (graph[id].op != Op::Pad) return false;
  const NodeSpan operands = graph.operands(id);
  return graph[operands[1]].op == Op::Constant && graph.attributes(operands[1])[0] == 0 &&
         graph.elementCount(operands[0]) * kMinPaddingFactor <= graph.elementCount(id);
}

/// 16-bit floats are widened for each addition, and rounded after it.
Term termAt(const Graph& graph, NodeId id, const std::vector<uint32_t>& readers) {
  const DType type = graph[id].type;
  const auto uncast = [&](NodeId node) {
    if (!isNarrowFloat(type)) return node;
    const bool is_cast = graph[node].op == Op::Cast && (node == id || readers[node] == 1);
    return is_cast ? graph.operands(node)[0] : kNoNode;
  };
  const NodeId add = uncast(id);
  if (!isFloat(type) || add == kNoNode || graph[add].op != Op::Add ||
      graph[add].type != mathType(type) || (add != id && readers[add] != 1)) {
    return {};
  }
  Term term{uncast(graph.operands(add)[0]), uncast(graph.operands(add)[1])};
  if (term.rest == kNoNode || term.pad == kNoNode) return {};
  if (!isSmallInZeros(graph, term.pad)) std::swap(term.rest, term.pad);
  const bool fits = isSmallInZeros(graph, term.pad) && graph[term.rest].rank > 0 &&
                    graph[term.rest].type == type && graph[term.pad].type == type;
  return fits ? term : Term();
}

bool areApart(const Graph& graph, NodeId pad, NodeId other) {
  for (size_t d = 0; d < graph[pad].rank; ++d) {
    const auto precedes = [&](NodeId a, NodeId b) {
      return graph.attributes(a)[d] + graph.shape(graph.operands(a)[0])[d] <=
             graph.attributes(b)[d];
    };
    if (precedes(pad, other) || precedes(other, pad)) return true;
  }
  return false;
}

std::vector<Term> findTerms(const Graph& graph, NodeSpan outputs) {
  const std::vector<uint32_t> readers = countReaders(graph, outputs);
  std::vector<Term> terms(graph.size());
  std::vector<bool> is_last(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (readers[id] == 0) continue;
    Term& term = terms[id] = termAt(graph, id, readers);
    is_last[id] = term.pad != kNoNode;
    term.continues = is_last[id] && is_last[term.rest] && readers[term.rest] == 1;
    if (term.continues) is_last[term.rest] = false;
  }
  std::vector<NodeId> sum;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_last[id]) continue;
    sum = {id};
    while (terms[sum.back()].continues) sum.push_back(terms[sum.back()].rest);
    // If so, every element has had a zero added.
    const bool has_two_apart = std::ranges::any_of(
        sum, [&](NodeId other) { return areApart(graph, terms[id].pad, terms[other].pad); });
    for (const NodeId member : sum)
      terms[member].is_scattered = has_two_apart && std::ssize(sum) >= kMinScatteredTerms;
  }
  return terms;
}

Expr addToPart(const Graph& old, const Term& term, NodeSpan copies, Graph& graph) {
  Expr whole(graph, copies[term.rest]);
  const Expr inside(graph, copies[old.operands(term.pad)[0]]);
  const DType type = whole.type();
  const DType wide = mathType(type);
  if (!term.continues) whole = (whole.to(wide) + 0).to(type);
  Layout part = Layout::rowMajor(whole.sizes());
  part.sizes = inside.sizes();
  for (size_t d = 0; d < part.rank(); ++d)
    part.offset += old.attributes(term.pad)[d] * part.strides[d];
  return update(whole, part, (view(whole, part, type).to(wide) + inside.to(wide)).to(type));
}

}  // namespace

Rewritten scatterPaddedSums(Rewritten program) {
  const Graph& old = program.graph;
  const std::vector<Term> terms = findTerms(old, program.outputs);
  if (std::ranges::none_of(terms, &Term::is_scattered)) return program;
  return replaceNodes(program, [&](NodeId id, NodeSpan copies, Graph& graph) {
    return terms[id].is_scattered ? addToPart(old, terms[id], copies, graph).id() : kNoNode;
  });
}

}  // namespace weft
