#include "ir/verifier.h"

#include <algorithm>

#include "ir/contraction.h"
#include "ir/printer.h"

namespace weft {
namespace {

/// Each function returns what is wrong, or null.
using Problem = const char*;

bool fitsShapeOf(const Graph& graph, NodeId operand, NodeId id) {
  return graph[operand].rank == 0 || std::ranges::equal(graph.shape(operand), graph.shape(id));
}

Problem checkPointwise(const Graph& graph, NodeId id) {
  const Op op = graph[id].op;
  NodeSpan operands = graph.operands(id);
  for (const NodeId operand : operands) {
    if (!fitsShapeOf(graph, operand, id)) return "an operand has another shape";
  }
  if (op == Op::Cast) return nullptr;
  if (op == Op::Select) {
    if (graph[operands[0]].type != DType::Bool) return "the condition is not bool";
    operands = operands.subspan(1);
  }
  const DType type = graph[operands[0]].type;
  for (const NodeId operand : operands) {
    if (graph[operand].type != type) return "the operands' types differ";
  }
  if (op != Op::Select && isNarrowFloat(type)) return "arithmetic on a 16-bit float";
  if (op >= Op::Floor && op <= Op::Erf && !isFloat(type)) return "the operand is not a float";
  if (op >= Op::And && op <= Op::ShiftRight && isFloat(type)) return "the operands are floats";
  return nullptr;
}

bool liesWithin(const Layout& layout, int64_t count) {
  int64_t low = layout.offset;
  int64_t high = layout.offset;
  for (size_t d = 0; d < layout.rank(); ++d) {
    (layout.strides[d] < 0 ? low : high) += (layout.sizes[d] - 1) * layout.strides[d];
  }
  return low >= 0 && high < count;
}

Problem checkIndexing(const Graph& graph, NodeId id) {
  const NodeId region = isPartialWrite(graph[id].op) ? graph.operands(id)[1] : id;
  Layout layout = graph.layout(id);
  const NodeSpan indices = graph.indices(id);
  for (size_t i = 0; i < indices.size(); ++i) {
    const IndexedAxis axis = graph.indexedAxis(id, i);
    if (graph[indices[i]].type != DType::I64 || !fitsShapeOf(graph, indices[i], region) ||
        axis.extent < 1) {
      return "a malformed index";
    }
    layout.sizes.push_back(axis.extent);
    layout.strides.push_back(axis.stride);
  }
  const int64_t available = graph.byteCount(graph.operands(id)[0]) / byteSize(graph[region].type);
  return liesWithin(layout, available) ? nullptr : "it reaches outside its operand";
}

Problem checkContraction(const Graph& graph, NodeId id) {
  const Contraction contraction = Contraction::of(graph, id);
  const NodeSpan operands = graph.operands(id);
  const DType type = graph[id].type;
  if (!isFloat(type) || graph[operands[0]].type != type ||
      mathType(graph[operands[1]].type) != type) {
    return "the factors' types do not fit";
  }
  if (contraction.depthOf(contraction.left).sizes != contraction.depthOf(contraction.right).sizes ||
      contraction.right.sizes[0] != contraction.batch()) {
    return "the factors' shapes do not fit";
  }
  const bool fits = liesWithin(contraction.right, graph.elementCount(operands[1])) &&
                    (!contraction.margins.empty() ||
                     liesWithin(contraction.left, graph.elementCount(operands[0])));
  return fits ? nullptr : "it reaches outside its operand";
}

Problem checkPad(const Graph& graph, NodeId id) {
  const NodeId inside = graph.operands(id)[0];
  const NodeId outside = graph.operands(id)[1];
  if (graph[inside].rank != graph[id].rank || !fitsShapeOf(graph, outside, id) ||
      graph[outside].type != graph[id].type) {
    return "an operand has another shape or type";
  }
  return nullptr;
}

Problem check(const Graph& graph, NodeId id) {
  const Op op = graph[id].op;
  for (const NodeId operand : graph.operands(id)) {
    if (operand >= id) return "an operand comes after its use";
  }
  if (isPointwise(op)) return checkPointwise(graph, id);
  if (op == Op::View || op == Op::Gather || isPartialWrite(op)) return checkIndexing(graph, id);
  if (op == Op::Pad) return checkPad(graph, id);
  if (op == Op::Contract) return checkContraction(graph, id);
  if ((op == Op::Reduce || op == Op::Scan) && isNarrowFloat(graph[id].type))
    return "arithmetic on a 16-bit float";
  return nullptr;
}

}  // namespace

void verify(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const Problem problem = check(graph, id)) {
      throw InternalError(toString(graph, id) + ": " + problem);
    }
  }
}

}  // namespace weft
