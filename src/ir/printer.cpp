#include "ir/printer.h"

#include <bit>
#include <sstream>

namespace weft {

std::string toString(IntSpan values) {
  std::string text = "[";
  for (size_t i = 0; i < values.size(); ++i) {
    if (i > 0) text += ", ";
    text += std::to_string(values[i]);
  }
  return text + "]";
}

std::string numberToString(DType type, int64_t bits) {
  if (!isFloat(type)) return std::to_string(bits);
  std::ostringstream out;
  out << std::bit_cast<double>(bits);
  return out.str();
}

std::string toString(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  std::ostringstream out;
  out << '%' << id << " = " << nameOf(node.op) << ' ' << nameOf(node.type)
      << toString(graph.shape(id));
  for (const NodeId operand : graph.operands(id)) out << " %" << operand;

  if (node.op == Op::Constant) {
    out << ' ' << numberToString(node.type, graph.attributes(id)[0]);
  } else if (node.op == Op::Reduce || node.op == Op::Scan) {
    out << " by " << nameOf(graph.combiner(id));
  } else if (node.op == Op::View || node.op == Op::Gather || isPartialWrite(node.op)) {
    const Layout layout = graph.layout(id);
    out << " strides " << toString(layout.strides) << " offset " << layout.offset;
  } else if (node.op == Op::Pad) {
    out << " at " << toString(graph.attributes(id));
  }
  return out.str();
}

std::string toString(const Graph& graph) {
  std::string text;
  for (NodeId id = 0; id < graph.size(); ++id) text += toString(graph, id) + '\n';
  return text;
}

}  // namespace weft
