#include "ir/graph.h"

#include <algorithm>

#include "support/bytes.h"

namespace weft {

NodeId Graph::append(Op op, DType type, size_t rank, size_t shape_at, NodeSpan operands) {
  nodes_.push_back({op, type, static_cast<uint16_t>(rank), static_cast<uint32_t>(operands.size()),
                    static_cast<uint32_t>(operands_.size()), static_cast<uint32_t>(shape_at),
                    static_cast<uint32_t>(attributes_.size())});
  for (const NodeId operand : operands) operands_.push_back(operand);
  return size() - 1;
}

NodeId Graph::add(Op op, DType type, IntSpan sizes, NodeSpan operands, IntSpan attributes) {
  if (std::ranges::find(sizes, 0) != sizes.end()) throw EmptyValue();
  const NodeId id = append(op, type, sizes.size(), dims_.size(), operands);
  if (isPartialWrite(op)) last_partial_write_ = id;
  dims_.insert(dims_.end(), sizes.begin(), sizes.end());
  attributes_.insert(attributes_.end(), attributes.begin(), attributes.end());
  return id;
}

NodeId Graph::addLike(Op op, DType type, NodeId like, NodeSpan operands) {
  return append(op, type, nodes_[like].rank, nodes_[like].shape_at, operands);
}

NodeId Graph::addCopy(const Graph& from, NodeId id, NodeSpan copies, const SlotShifts& shifts) {
  const Node& node = from[id];
  const NodeId copy = append(node.op, node.type, node.rank, dims_.size(), from.operands(id));
  for (NodeId& operand : std::span(operands_).last(node.operand_count)) operand = copies[operand];
  if (isPartialWrite(node.op)) last_partial_write_ = copy;
  for (const int64_t dim : from.shape(id)) dims_.push_back(dim);
  for (const int64_t attribute : from.attributes(id)) attributes_.push_back(attribute);
  const auto shift = [&](size_t attribute, SideTable table) {
    attributes_[nodes_[copy].attributes_at + attribute] += shifts[static_cast<size_t>(table)];
  };
  if (traitsOf(node.op).side_table != SideTable::None) shift(0, traitsOf(node.op).side_table);
  for (size_t i = 0; i < kTablesOfRegions.size() && isControlFlow(node.op); ++i)
    shift(2 * i, kTablesOfRegions[i]);
  return copy;
}

IntSpan Graph::attributes(NodeId id) const {
  const size_t end = id + 1 < size() ? nodes_[id + 1].attributes_at : attributes_.size();
  return IntSpan(attributes_).first(end).subspan(nodes_[id].attributes_at);
}

Layout Graph::layout(NodeId id) const {
  const NodeId region = regionOf(id);
  const size_t rank = nodes_[region].rank;
  return {sizes(region), toInts(attributes(id).first(rank)), attributes(id)[rank]};
}

Layout Graph::layoutWithAxes(NodeId id) const {
  Layout result = layout(id);
  for (size_t i = 0; i < indices(id).size(); ++i) {
    result.insert(result.rank(), indexedAxis(id, i).extent, indexedAxis(id, i).stride);
  }
  return result;
}

NodeSpan Graph::indices(NodeId id) const {
  return operands(id).subspan(traitsOf(nodes_[id].op).operands);
}

IndexedAxis Graph::indexedAxis(NodeId id, size_t index) const {
  const IntSpan axis = attributes(id).last(2 * (indices(id).size() - index));
  return {axis[0], axis[1]};
}

Op Graph::writeCombiner(NodeId id) const {
  if (nodes_[id].op == Op::Update) return kOverwrite;
  return static_cast<Op>(attributes(id)[nodes_[regionOf(id)].rank + 1]);
}

size_t Graph::footprint() const { return footprintOf(nodes_, operands_, dims_, attributes_); }

void Graph::reserveLike(const Graph& other) {
  nodes_.reserve(other.nodes_.size());
  operands_.reserve(other.operands_.size());
  dims_.reserve(other.dims_.size());
  attributes_.reserve(other.attributes_.size());
}

std::string Graph::key() const {
  // With room for what callers add.
  constexpr size_t kSpare = 128;
  std::string key;
  key.reserve(kSpare + std::span(nodes_).size_bytes() + std::span(operands_).size_bytes() +
              std::span(dims_).size_bytes() + std::span(attributes_).size_bytes());
  appendToKey(key, nodes_);
  appendToKey(key, operands_);
  appendToKey(key, dims_);
  appendToKey(key, attributes_);
  return key;
}

}  // namespace weft
