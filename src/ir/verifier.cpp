#include "ir/verifier.h"

#include <algorithm>

#include "ir/contraction.h"
#include "ir/control_flow.h"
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

Problem findAnyProblem(const Graph& graph, NodeId id, uint32_t level) {
  const Problem problem = findProblem(graph, id, level);
  return problem != nullptr ? problem : findProblemInResults(graph, id);
}

bool isOneBool(const Graph& graph, NodeId id) {
  return graph[id].type == DType::Bool && graph.elementCount(id) == 1;
}

/// Whether `whole` is `parts` times as large as a value of `bytes`.
bool isMultiple(int64_t whole, int64_t parts, int64_t bytes) {
  return whole % parts == 0 && whole / parts == bytes;
}

bool staysInTables(const Graph& graph, NodeId id, const ControlFlow& around) {
  const auto fits = [](const Interval& inner, const Interval& outer) {
    return inner.first >= 0 && inner.count >= 0 && inner.first <= outer.count &&
           inner.count <= outer.count - inner.first;
  };
  if (isControlFlow(graph[id].op)) {
    const ControlFlow inner = ControlFlow::of(graph, id);
    return fits(inner.scalars, around.scalars) && fits(inner.checks, around.checks) &&
           fits(inner.calls, around.calls);
  }
  switch (traitsOf(graph[id].op).side_table) {
    case SideTable::Scalars: return fits({graph.attributes(id)[0], 1}, around.scalars);
    case SideTable::Checks: return fits({graph.attributes(id)[0], 1}, around.checks);
    case SideTable::Calls: return fits({graph.attributes(id)[0], 1}, around.calls);
    default: return true;
  }
}

Problem checkRegion(const Graph& graph, NodeSpan operands, const ControlFlow& flow,
                    const Region& region) {
  const auto& [inner, outputs] = region;
  for (NodeId id = 0; id < inner.size(); ++id) {
    // A region's layouts are chosen when it is planned.
    if (const Problem problem = findAnyProblem(inner, id, trait::kRecorded)) return problem;
    if (!staysInTables(inner, id, flow)) return "a slot is outside the node's stretch";
    if (inner[id].op != Op::Input) continue;
    const size_t slot = inner.slot(id);
    if (slot >= operands.size() ||
        !isMultiple(graph.byteCount(operands[slot]), flow.isSliced(slot) ? flow.trips : 1,
                    inner.byteCount(id))) {
      return "a region's input does not match an operand";
    }
  }
  if (outputs.size() < flow.carried || (flow.op == Op::While && outputs.size() > flow.carried))
    return "a body yields the wrong number of values";
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] >= inner.size() || isCall(inner[outputs[i]].op))
      return "a region yields what is not a value";
    if (i < flow.carried && inner.byteCount(outputs[i]) != graph.byteCount(operands[i]))
      return "a carried value changes its size";
  }
  return nullptr;
}

Problem checkControlFlow(const Graph& graph, NodeId id) {
  const ControlFlow flow = ControlFlow::of(graph, id);
  const NodeSpan operands = graph.operands(id);
  if (flow.carried > operands.size() || flow.sliced > operands.size() - flow.carried)
    return "it has the wrong number of operands";
  if (flow.op == Op::Loop && flow.trips < 1) return "it makes no trip";
  if (flow.op != Op::Loop && !isOneBool(graph, operands[0])) return "the condition is not one bool";
  if (flow.op == Op::While && flow.carried == 0) return "the condition is not carried";
  if (flow.mayFail() != graph.mayFail(id)) return "may_fail does not agree with its regions";
  for (const Region& region : flow.regions) {
    if (const Problem problem = checkRegion(graph, operands, flow, region)) return problem;
  }
  return nullptr;
}

}  // namespace

Problem findProblemInResults(const Graph& graph, NodeId id) {
  if (!isControlFlow(graph[id].op)) return nullptr;
  const ControlFlow flow = ControlFlow::of(graph, id);
  NodeId count = 0;
  while (id + 1 + count < graph.size() && graph[id + 1 + count].op == Op::Result) ++count;
  for (const auto& [inner, outputs] : flow.regions) {
    if (outputs.size() != count) return "it needs a Result for each output of a region";
    for (NodeId i = 0; i < count; ++i) {
      const NodeId result = id + 1 + i;
      if ((graph.attributes(result)[0] != 0) != flow.isStacked(i) ||
          !isMultiple(graph.byteCount(result), flow.isStacked(i) ? flow.trips : 1,
                      inner.byteCount(outputs[i]))) {
        return "a Result does not match its region's output";
      }
    }
  }
  return nullptr;
}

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
  if (isControlFlow(op)) return checkControlFlow(graph, id);
  return isContraction(op) ? checkContraction(graph, id) : nullptr;
}

void verify(const Graph& graph, uint32_t level) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (const Problem problem = findAnyProblem(graph, id, level)) {
      throw InternalError(toString(graph, id) + ": " + problem);
    }
  }
}

}  // namespace weft
