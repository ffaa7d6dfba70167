#include "ir/printer.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <sstream>

#include "ir/control_flow.h"

namespace weft {
namespace {

Ints dimsIn(uint64_t mask) {
  Ints dims;
  for (; mask != 0; mask &= mask - 1) dims.push_back(std::countr_zero(mask));
  return dims;
}

std::string regionToString(const Region& region) {
  std::string text = "{\n";
  std::istringstream lines(toString(region.graph));
  for (std::string line; std::getline(lines, line);) text += "  " + line + '\n';
  text += "  yield";
  for (const NodeId output : region.outputs) text += " %" + std::to_string(output);
  return text + "\n}";
}

std::string attributesToString(std::string_view syntax, AttributeReader& in, DType type,
                               size_t rank) {
  std::string text;
  std::istringstream words{std::string(syntax)};
  for (std::string word; words >> word && word != "*";) {
    if (word == "<layout>") {
      text += attributesToString(kLayoutSyntax, in, type, rank);
      continue;
    }
    if (word.ends_with('?')) {
      if (in.number() == 0) continue;
      word.pop_back();
    }
    if (word == "<sizes>") rank = static_cast<size_t>(in.number());
    if (word == "<sizes>" || word == "<list>") word = toString(in.numbers(rank));
    if (word == "<ints>") word = toString(in.counted());
    if (word == "<int>") word = std::to_string(in.number());
    if (word == "<number>") word = numberToString(type, in.number());
    if (word == "<op>") word = nameOf(static_cast<Op>(in.number()));
    if (word == "<type>") word = nameOf(static_cast<DType>(in.number()));
    if (word == "<dims>") word = toString(dimsIn(in.number()));
    if (word == "<name>") word = '"' + std::string(internedName(in.number())) + '"';
    if (word == "<region>") word = regionToString(Region::readFrom(in));
    text += ' ' + word;
  }
  return text;
}

}  // namespace

std::string toString(IntSpan values) {
  std::string text = "[";
  for (size_t i = 0; i < values.size(); ++i) {
    if (i > 0) text += ", ";
    text += std::to_string(values[i]);
  }
  return text + "]";
}

std::string typeToString(const Graph& graph, NodeId id) {
  return std::string(nameOf(graph[id].type)) + toString(graph.shape(id));
}

std::string numberToString(DType type, int64_t bits) {
  if (!isFloat(type)) return std::to_string(bits);
  const auto value = std::bit_cast<double>(bits);
  if (std::isnan(value) && bits != std::bit_cast<int64_t>(std::copysign(double{NAN}, value))) {
    return "nan:" + std::to_string(bits);
  }
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

std::string toString(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  std::string text = '%' + std::to_string(id) + " = " + std::string(nameOf(node.op)) + ' ' +
                     typeToString(graph, id);
  for (const NodeId operand : graph.operands(id)) text += " %" + std::to_string(operand);

  const std::string_view syntax = traitsOf(node.op).syntax;
  const size_t rank = graph[graph.regionOf(id)].rank;
  AttributeReader in(graph.attributes(id));
  text += attributesToString(syntax, in, node.type, rank);
  while (!in.isDone() && !repeatedPartOf(syntax).empty()) {
    text += attributesToString(repeatedPartOf(syntax), in, node.type, rank);
  }
  return text;
}

std::string toString(const Graph& graph) {
  std::string text;
  for (NodeId id = 0; id < graph.size(); ++id) text += toString(graph, id) + '\n';
  return text;
}

}  // namespace weft
