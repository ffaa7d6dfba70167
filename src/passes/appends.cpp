#include "passes/appends.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "ir/append.h"
#include "ir/attention.h"

namespace weft {
namespace {

/// A concatenation of two pieces is three nodes in a row: an Empty, and a Pad for each piece.
NodeId firstPieceOf(const Graph& graph, NodeId join) { return graph.operands(join - 1)[0]; }
NodeId lastPieceOf(const Graph& graph, NodeId join) { return graph.operands(join)[0]; }

/// The dimension along which a node joins two pieces, if it does.
std::optional<size_t> joinedDim(const Graph& graph, NodeId id) {
  const auto padsPrevious = [&](NodeId pad) {
    return graph[pad].op == Op::Pad && graph.operands(pad)[1] + 1 == pad;
  };
  if (!padsPrevious(id) || !padsPrevious(id - 1) || graph[id - 2].op != Op::Empty)
    return std::nullopt;
  const IntSpan starts = graph.attributes(id);
  const size_t dim = std::ranges::max_element(starts) - starts.begin();
  const auto fills = [&](NodeId piece, int64_t rows) {
    Ints sizes = graph.sizes(id);
    sizes[dim] = rows;
    return std::ranges::equal(graph.shape(piece), sizes);
  };
  const auto isOrigin = [](IntSpan place, ptrdiff_t but) {
    return std::ranges::count(place, 0) + but == std::ssize(place);
  };
  const bool joins = isOrigin(graph.attributes(id - 1), 0) && isOrigin(starts, 1) &&
                     fills(firstPieceOf(graph, id), starts[dim]) &&
                     fills(lastPieceOf(graph, id), graph.shape(id)[dim] - starts[dim]);
  return joins ? std::optional(dim) : std::nullopt;
}

/// How often each node is used, by the outputs and by what is live.
std::vector<uint32_t> countUses(const Graph& graph, NodeSpan outputs) {
  std::vector<uint32_t> uses(graph.size());
  for (const NodeId output : outputs) ++uses[output];
  for (NodeId id = graph.size(); id-- > 0;) {
    if (graph.mayFail(id)) ++uses[id];
    if (uses[id] == 0) continue;
    for (const NodeId operand : graph.operands(id)) ++uses[operand];
  }
  return uses;
}

class Appender {
 public:
  Appender(const Graph& graph, std::span<const Growth> growths, Ints& scalars)
      : old_(graph), scalars_(scalars), growth_of_(graph.size()) {
    for (const Growth& growth : growths) {
      growth_of_[growth.input] = &growth;
      for (const NodeId join : growth.joins) growth_of_[join] = &growth;
    }
  }

  Graph run(std::span<NodeId> outputs) && {
    uses_ = countUses(old_, outputs);
    for (NodeId& output : outputs) output = readAsRoom(output);
    for (NodeId id = 0; id < old_.size(); ++id) {
      if (isJoin(id)) readAsRoom(firstPieceOf(old_, id));
      if (old_[id].op == Op::Attend && uses_[id] > 0) reroute(id);
    }
    std::vector<NodeId> same(old_.size());
    std::iota(same.begin(), same.end(), 0);
    graph_.reserveLike(old_);
    while (graph_.size() < old_.size()) addNext(same);
    return std::move(graph_);
  }

 private:
  struct Rerouted {
    std::vector<NodeId> operands;
    Attention shape;
  };

  bool isJoin(NodeId id) const {
    return id < old_.size() && growth_of_[id] != nullptr && old_[id].op == Op::Pad;
  }
  NodeId roomOf(NodeId id) const { return isJoin(id) ? id - 1 : id; }
  /// For a reader that needs no view.
  NodeId readAsRoom(NodeId id) {
    if (isJoin(id)) --uses_[id];
    return roomOf(id);
  }
  Ints sizesOfRoom(NodeId id) const {
    Ints sizes = old_.sizes(id);
    sizes[growth_of_[id]->dim] = growth_of_[id]->capacity;
    return sizes;
  }
  Layout inRoom(NodeId id) const { return {old_.sizes(id), rowMajorStrides(sizesOfRoom(id))}; }
  int64_t slotFor(int64_t length) {
    scalars_.push_back(length);
    return std::ssize(scalars_) - 1;
  }

  /// Points keys or values at their room, if they have one and strides can select them there.
  bool reroute(NodeId& operand, Layout& heads) {
    std::optional<Layout> both = isJoin(operand) ? compose(heads, inRoom(operand)) : std::nullopt;
    if (!both || (both->strides[3] != heads.strides[3] && heads.sizes[3] > 1)) return false;
    // These would still depend on the length.
    for (size_t d = 0; d < both->rank(); ++d) {
      if (both->sizes[d] == 1) both->strides[d] = d + 1 == both->rank() ? 1 : 0;
    }
    heads = std::move(*both);
    operand = readAsRoom(operand);
    return true;
  }

  void reroute(NodeId attend) {
    const NodeSpan operands = old_.operands(attend);
    if (!isJoin(operands[1]) && !isJoin(operands[2])) return;
    auto& [own, shape] =
        rerouted_[attend] = {{operands.begin(), operands.end()}, Attention::of(old_, attend)};
    const bool has_keys = reroute(own[1], shape.key);
    const bool has_values = reroute(own[2], shape.value);
    if (!has_keys || !has_values || !shape.isThin() || shape.mask) return;
    const int64_t keys = shape.key.sizes[2];
    shape.key_count_slot = slotFor(keys);
    shape.key.sizes[2] = shape.value.sizes[2] = std::max(keys, growth_of_[operands[1]]->capacity);
  }

  /// A call stays with all its results.
  bool isNeeded(NodeId id) const {
    return uses_[old_[id].op == Op::Result ? old_.operands(id)[0] : id] > 0;
  }

  void addNext(NodeSpan same) {
    const NodeId id = graph_.size();
    const DType type = old_[id].type;
    if (const NodeId join = id + 2; isJoin(join)) {
      const NodeId shorter = firstPieceOf(old_, join);
      const size_t dim = growth_of_[join]->dim;
      appendRows({graph_, roomOf(shorter)}, {graph_, lastPieceOf(old_, join)}, dim,
                 slotFor(old_.shape(shorter)[dim]));
    } else if (!isNeeded(id)) {
      // It may have the length among its sizes.
      empty(graph_, type, {});
    } else if (isJoin(id)) {
      view({graph_, roomOf(id)}, inRoom(id), type);
    } else if (growth_of_[id] != nullptr) {
      graph_.add(Op::Input, type, sizesOfRoom(id), {}, old_.attributes(id));
    } else if (const auto attend = rerouted_.find(id); attend != rerouted_.end()) {
      graph_.add(Op::Attend, type, {}, attend->second.operands, attend->second.shape.attributes());
    } else {
      graph_.addCopy(old_, id, same);
    }
  }

  const Graph& old_;
  Ints& scalars_;
  /// For its input and for its joins.
  std::vector<const Growth*> growth_of_;
  std::vector<uint32_t> uses_;
  std::map<NodeId, Rerouted> rerouted_;
  Graph graph_;
};

}  // namespace

std::vector<Growth> findGrowth(const Graph& graph, NodeSpan outputs) {
  std::vector<Growth> growths;
  std::vector<uint32_t> uses;
  std::map<NodeId, size_t> growth_of_join;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::Attend && !growths.empty() && uses[id] > 0) {
      for (const NodeId heads : graph.operands(id).subspan(1, 2)) {
        const auto known = growth_of_join.find(heads);
        if (known != growth_of_join.end() && Attention::of(graph, id).isThin())
          growths[known->second].is_attended = true;
      }
    }
    const std::optional<size_t> dim = graph[id].op == Op::Pad ? joinedDim(graph, id) : std::nullopt;
    if (!dim) continue;
    const NodeId shorter = firstPieceOf(graph, id);
    const auto earlier = growth_of_join.find(shorter);
    if (graph[shorter].op != Op::Input && earlier == growth_of_join.end()) continue;
    if (uses.empty()) uses = countUses(graph, outputs);
    if (uses[id] == 0 || uses[id - 1] != 1 || uses[id - 2] != 1) continue;
    if (earlier != growth_of_join.end()) {
      // A second continuation of one value would want the same rows.
      Growth& growth = growths[earlier->second];
      if (growth.joins.back() != shorter || growth.dim != *dim) continue;
      growth.joins.push_back(id);
      growth_of_join[id] = earlier->second;
    } else if (uses[shorter] == 1) {
      growth_of_join[id] = growths.size();
      growths.push_back({shorter, *dim, {id}});
    }
  }
  return growths;
}

Graph appendInPlace(const Graph& graph, std::span<const Growth> growths, std::span<NodeId> outputs,
                    Ints& scalars) {
  return Appender(graph, growths, scalars).run(outputs);
}

}  // namespace weft
