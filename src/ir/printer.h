#pragma once

#include <string>

#include "ir/graph.h"

// The text form, which loses nothing. A node is its number, primitive, type and shape, its
// operands, and its attributes:
//
//   %3 = Reduce f32[4, 1] %2 by Max over [1]
//
// `OpTraits::syntax` spells the attributes with plain words and with these:
//
//   <int>     an integer                     <number>  a number of the node's type
//   <op>      a primitive                    <name>    an interned name, in quotes
//   <dims>    a DimMask, as a list           word?     a flag, written only if it is set
//   <sizes>   a list, stored with its rank   <list>    an integer for each dimension
//   <layout>  kLayoutSyntax                  <type>    an element type
//   <ints>    any list, stored with its length
//   <region>  nodes and a `yield` of its outputs, in braces
//   *         what follows repeats, or is absent

namespace weft {

inline constexpr std::string_view kLayoutSyntax = "<sizes> strides <list> offset <int>";

constexpr std::string_view repeatedPartOf(std::string_view syntax) {
  return syntax.find('*') == std::string_view::npos ? "" : syntax.substr(syntax.find('*') + 2);
}

std::string toString(const Graph& graph, NodeId id);
std::string toString(const Graph& graph);
std::string toString(IntSpan values);
/// Such as `f32[4, 1]`.
std::string typeToString(const Graph& graph, NodeId id);
/// The shortest text that gives back a Constant's bits. An unusual NaN is `nan:` and its bits.
std::string numberToString(DType type, int64_t bits);

}  // namespace weft
