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
  if (isFloat8(graph[id].type)) return "an 8-bit float is computed";
  if (op == Op::Cast) return nullptr;
  if (op == Op::Select) {
    if (graph[operands[0]].type != DType::Bool) return "the condition is not bool";
    operands = operands.subspan(1);
  }
  const DType type = graph[operands[0]].type;
  for (const NodeId operand : operands) {
    if (graph[operand].type != type) return "the operands' types differ";
  }
  if (has(op, trait::kArithmetic) && isNarrowFloat(type)) return "arithmetic on a 16-bit float";
  if (has(op, trait::kFloatsOnly) && !isFloat(type)) return "the operands are not floats";
  if (has(op, trait::kIntegersOnly) && isFloat(type)) return "the operands are floats";
  if (graph[id].type != (isComparison(op) ? DType::Bool : type))
    return "the result has another type";
  return nullptr;
}

bool liesWithin(const Layout& layout, int64_t count) {
  // Exact within 64 bits, and does not overflow beyond them.
  long double low = layout.offset;
  long double high = low;
  for (size_t d = 0; d < layout.rank(); ++d) {
    (layout.strides[d] < 0 ? low : high) += (layout.sizes[d] - 1.0L) * layout.strides[d];
  }
  return low >= 0 && high < count;
}

bool isCombiner(Op op) { return isPointwise(op) && takesOperands(op, 2) && !isComparison(op); }

Problem checkIndexing(const Graph& graph, NodeId id) {
  const NodeId region = graph.regionOf(id);
  const NodeSpan indices = graph.indices(id);
  const bool combines = graph[id].op == Op::Scatter;
  if (graph.attributes(id).size() !=
      graph[region].rank + (combines ? 2 : 1) + (2 * indices.size())) {
    return "each index needs one extent and stride";
  }
  if (combines && graph.writeCombiner(id) != kOverwrite && !isCombiner(graph.writeCombiner(id))) {
    return "the combiner does not combine two values";
  }
  for (size_t i = 0; i < indices.size(); ++i) {
    if (graph[indices[i]].type != DType::I64 || !fitsShapeOf(graph, indices[i], region) ||
        graph.indexedAxis(id, i).extent < 1) {
      return "a malformed index";
    }
  }
  const int64_t available = graph.byteCount(graph.operands(id)[0]) / byteSize(graph[region].type);
  return liesWithin(graph.layoutWithAxes(id), available) ? nullptr
                                                         : "it reaches outside its operand";
}

Problem checkCoding(const Graph& graph, NodeSpan operands, const Contraction& contraction) {
  const Coding& coding = *contraction.coding;
  if (byteSize(coding.codes) != 1 || byteSize(graph[operands[1]].type) != 1)
    return "the codes are not bytes";
  if (contraction.right.rank() != 4 || operands.size() != 2 + coding.adjustments.size() ||
      coding.adjustments.size() > Coding::kMaxAdjustments)
    return "each adjustment needs a parameter for each group";
  for (size_t i = 0; i < coding.adjustments.size(); ++i) {
    const auto& [op, layout, rounding] = coding.adjustments[i];
    if (!isCombiner(op) || mathType(rounding) != DType::F32 ||
        layout.sizes != contraction.right.dimensions(0, 3).sizes ||
        !liesWithin(layout, graph.elementCount(operands[2 + i]))) {
      return "a malformed adjustment";
    }
  }
  return nullptr;
}

Problem checkContraction(const Graph& graph, NodeId id) {
  const Contraction contraction = Contraction::of(graph, id);
  const NodeSpan operands = graph.operands(id);
  const DType type = graph[id].type;
  const DType right = contraction.coding ? contraction.coding->weights : graph[operands[1]].type;
  for (const DType factor : {graph[operands[0]].type, right}) {
    if (sumTypeOf(factor) != type || !holds(type, factor)) return "the factors' types do not fit";
  }
  if (static_cast<size_t>(contraction.depth_rank) >=
          std::min(contraction.left.rank(), contraction.right.rank()) ||
      contraction.depthOf(contraction.left).sizes != contraction.depthOf(contraction.right).sizes ||
      contraction.right.sizes[0] != contraction.batch()) {
    return "the factors' shapes do not fit";
  }
  const bool fits = liesWithin(contraction.right, graph.elementCount(operands[1])) &&
                    (!contraction.margins.empty() ||
                     liesWithin(contraction.left, graph.elementCount(operands[0])));
  if (!fits) return "it reaches outside its operand";
  return contraction.coding ? checkCoding(graph, operands, contraction) : nullptr;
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

Problem checkReduction(const Graph& graph, NodeId id) {
  Ints sizes = graph.sizes(graph.operands(id)[0]);
  for (size_t d = 0; d < sizes.size() && graph[id].op == Op::Reduce; ++d) {
    if (graph.reduces(id, d)) sizes[d] = 1;
  }
  if (!std::ranges::equal(sizes, graph.shape(id))) return "the result has another shape";
  if (!isCombiner(graph.combiner(id))) return "the combiner does not combine two values";
  return isNarrowFloat(graph[id].type) ? "arithmetic on a 16-bit float" : nullptr;
}

}  // namespace

Problem findProblem(const Graph& graph, NodeId id, uint32_t level) {
  const Op op = graph[id].op;
  const NodeSpan operands = graph.operands(id);
  if (!has(op, level)) return "the primitive is not legal here";
  if (!takesOperands(op, operands.size())) return "it has the wrong number of operands";
  for (const NodeId operand : operands) {
    if (operand >= id) return "an operand comes after its use";
    if (isCall(graph[operand].op) != (op == Op::Result))
      return "a call is read by its Results, and nothing else is";
  }
  if (isPointwise(op)) return checkPointwise(graph, id);
  if (isReduction(op)) return checkReduction(graph, id);
  if (has(op, trait::kStrided)) return checkIndexing(graph, id);
  if (op == Op::Pad) return checkPad(graph, id);
  return isContraction(op) ? checkContraction(graph, id) : nullptr;
}

void verify(const Graph& graph, uint32_t level) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const Problem problem = findProblem(graph, id, level)) {
      throw InternalError(toString(graph, id) + ": " + problem);
    }
  }
}

}  // namespace weft
