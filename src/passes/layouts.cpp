#include "passes/layouts.h"

#include <algorithm>
#include <bit>

#include "ir/expr.h"

namespace weft {
namespace {

/// What has become of a recorded node.
struct Permuted {
  /// The node with its dimensions permuted by `order`.
  Expr value;
  Ints order;
  bool is_anchored = false;
  /// Whether its order differs from the recorded one, in dimensions that matter.
  bool is_reordered = false;
  bool broadcasts = false;
  std::optional<Expr> as_recorded;
};

class LayoutChooser {
 public:
  LayoutChooser(const Graph& graph, const Orders& orders)
      : old_(graph), orders_(orders), permuted_(graph.size()) {}

  Rewritten run(NodeSpan outputs) && {
    std::vector<bool> is_output(old_.size());
    for (const NodeId output : outputs) is_output[output] = true;
    std::vector<NodeId> flat(old_.size(), kNoNode);
    for (NodeId id = 0; id < old_.size(); ++id) {
      permuted_[id] = rewrite(id);
      if (is_output[id])
        flat[id] = withoutReshapes(staysPermuted(id) ? permuted_[id].value : asRecorded(id)).id();
      result_.origins.resize(graph_.size(), id);
    }
    for (const NodeId output : outputs) {
      if (staysPermuted(output))
        result_.output_orders[result_.outputs.size()] = permuted_[output].order;
      result_.outputs.push_back(flat[output]);
    }
    return std::move(result_);
  }

 private:
  bool staysPermuted(NodeId output) const {
    return orders_.frees_outputs && permuted_[output].is_reordered;
  }

  Permuted rewrite(NodeId id) {
    const Op op = old_[id].op;
    const NodeSpan operands = old_.operands(id);
    if (op == Op::Anchor)
      return anchored(id, asRecorded(operands[0]), identityOrder(old_[id].rank));
    if (op == Op::Input && orders_.inputs.contains(old_.slot(id))) {
      const Ints& order = orders_.inputs.at(old_.slot(id));
      const NodeId input =
          graph_.add(op, old_[id].type, inOrder(old_.shape(id), order), {}, old_.attributes(id));
      return anchored(id, {graph_, input}, order);
    }
    const auto is_anchored = [&](NodeId operand) { return permuted_[operand].is_anchored; };
    if (std::ranges::any_of(operands, is_anchored)) {
      std::optional<Permuted> stored;
      if (has(op, trait::kStrided))
        stored = isPartialWrite(op) ? rewriteWrite(id) : rewriteRead(id);
      if (isReduction(op)) stored = rewriteReduction(id);
      if (isPointwise(op) || op == Op::Pad) stored = rewriteElementwise(id);
      if (stored) return std::move(*stored);
    }
    std::vector<NodeId> copies;
    for (const NodeId operand : operands) {
      const Expr value = asRecorded(operand);
      copies.push_back((has(op, trait::kTakesBuffers) ? withoutReshapes(value) : value).id());
    }
    const NodeId copy = graph_.add(op, old_[id].type, old_.sizes(id), copies, old_.attributes(id));
    return {{graph_, copy}, identityOrder(old_[id].rank)};
  }

  Permuted anchored(NodeId id, Expr value, Ints order) const {
    Ints moving = order;
    std::erase_if(moving, [&](int64_t d) { return old_.shape(id)[d] == 1; });
    return {value, std::move(order), true, !std::ranges::is_sorted(moving)};
  }

  Expr permuted(NodeId id, IntSpan order) const {
    const Permuted& stored = permuted_[id];
    if (stored.order.empty() || std::ranges::equal(stored.order, order)) return stored.value;
    return stored.value.permute(inOrder(inverseOf(stored.order), order));
  }

  Expr asRecorded(NodeId id) {
    std::optional<Expr>& known = permuted_[id].as_recorded;
    if (!known) known = permuted(id, identityOrder(old_[id].rank));
    return *known;
  }

  /// The order of the first operand that is reordered, if possible one that is not broadcast.
  Ints inheritedOrder(NodeSpan operands, size_t rank) const {
    for (const bool broadcasts : {false, true}) {
      for (const NodeId operand : operands) {
        const Permuted& stored = permuted_[operand];
        if (stored.is_reordered && stored.broadcasts == broadcasts && stored.order.size() == rank) {
          return stored.order;
        }
      }
    }
    return identityOrder(rank);
  }

  Permuted rewriteElementwise(NodeId id) {
    const Ints order = inheritedOrder(old_.operands(id), old_[id].rank);
    std::vector<NodeId> operands;
    for (const NodeId operand : old_.operands(id))
      operands.push_back(permuted(operand, order).id());
    const Ints starts = old_[id].op == Op::Pad ? inOrder(old_.attributes(id), order) : Ints();
    const NodeId made =
        graph_.add(old_[id].op, old_[id].type, inOrder(old_.sizes(id), order), operands, starts);
    return anchored(id, {graph_, made}, order);
  }

  Permuted rewriteReduction(NodeId id) {
    const NodeId source = old_.operands(id)[0];
    Ints order = inheritedOrder({&source, 1}, old_[id].rank);
    const bool unrolled = old_[id].op == Op::Reduce && old_.isUnrolled(id);
    if (unrolled) {
      std::ranges::stable_partition(order, [&](int64_t d) { return !old_.reduces(id, d); });
    }
    DimMask dims = 0;
    for (size_t d = 0; d < order.size(); ++d) dims |= old_.reduces(id, order[d]) ? dimBit(d) : 0;
    const Expr x = permuted(source, order);
    return anchored(id,
                    old_[id].op == Op::Scan ? scan(old_.combiner(id), x, std::countr_zero(dims))
                                            : reduce(old_.combiner(id), x, dims, unrolled),
                    order);
  }

  struct Selection {
    Layout layout;
    std::vector<Index> indices;
  };

  /// What a View, Gather, Update or Scatter selects, from its operand laid out as `source`.
  std::optional<Selection> selection(NodeId id, const Layout& source) const {
    const size_t rank = old_[old_.regionOf(id)].rank;
    const std::optional<Layout> both = compose(old_.layoutWithAxes(id), source);
    if (!both) return std::nullopt;
    Selection result{both->dimensions(0, rank)};
    result.layout.offset = both->offset;
    for (size_t d = rank; d < both->rank(); ++d) {
      result.indices.push_back({{}, {both->sizes[d], both->strides[d]}});
    }
    return result;
  }

  void setIndices(NodeId id, Selection& selected, IntSpan order) const {
    for (size_t i = 0; i < selected.indices.size(); ++i) {
      selected.indices[i].value = permuted(old_.indices(id)[i], order);
    }
  }

  std::optional<Permuted> rewriteRead(NodeId id) {
    const NodeId source = old_.operands(id)[0];
    const Permuted& from = permuted_[source];
    if (!from.is_anchored || old_[source].type != old_[id].type) return std::nullopt;
    std::optional<Selection> selected =
        selection(id, from.value.layout().permuted(inverseOf(from.order)));
    if (!selected) return std::nullopt;
    const Ints order = old_[id].op == Op::View ? orderOf(selected->layout)
                                               : inheritedOrder({&source, 1}, old_[id].rank);
    const Layout layout = selected->layout.permuted(order);
    setIndices(id, *selected, order);
    Permuted stored =
        anchored(id,
                 old_[id].op == Op::View ? view(from.value.source(), layout, old_[id].type)
                                         : gather(from.value.source(), layout, selected->indices),
                 order);
    stored.broadcasts = old_[id].op == Op::View && layout.broadcasts();
    return stored;
  }

  /// Whether a value has no order to lose.
  bool isUniform(NodeId id) const {
    return old_[id].op == Op::Empty ||
           (old_[id].op == Op::View && old_.elementCount(old_.operands(id)[0]) == 1);
  }

  std::optional<Permuted> rewriteWrite(NodeId id) {
    const NodeSpan operands = old_.operands(id);
    const NodeId base = operands[0];
    const NodeId value = operands[1];
    if (old_[base].type != old_[value].type) return std::nullopt;
    const Ints order = inheritedOrder(operands.first(isUniform(base) ? 2 : 1), old_[id].rank);
    const Ints sizes = inOrder(old_.sizes(id), order);
    std::optional<Selection> selected =
        selection(id, Layout::rowMajor(sizes).permuted(inverseOf(order)));
    if (!selected) return std::nullopt;
    const Expr target = old_[base].op == Op::Empty ? empty(graph_, old_[id].type, sizes)
                                                   : withoutReshapes(permuted(base, order));
    // Elements that may collide keep their order.
    const Ints loops = old_[id].op == Op::Update ? selected->layout.memoryOrder()
                                                 : identityOrder(old_[value].rank);
    setIndices(id, *selected, loops);
    const Expr written = scatter(target, selected->layout.permuted(loops), selected->indices,
                                 permuted(value, loops), old_.writeCombiner(id));
    return anchored(id, written.reshape(sizes), order);
  }

  const Graph& old_;
  const Orders& orders_;
  Rewritten result_;
  Graph& graph_ = result_.graph;
  std::vector<Permuted> permuted_;
};

}  // namespace

Ints orderOf(const Layout& layout) {
  Ints keys(layout.rank());
  int64_t key = std::numeric_limits<int64_t>::max();
  for (size_t d = 0; d < layout.rank(); ++d) {
    if (layout.sizes[d] > 1 && layout.strides[d] != 0) key = std::abs(layout.strides[d]);
    keys[d] = key;
  }
  Ints order = identityOrder(layout.rank());
  std::ranges::stable_sort(order, std::greater(), [&](int64_t d) { return keys[d]; });
  return order;
}

Rewritten chooseLayouts(const Graph& graph, NodeSpan outputs, const Orders& orders) {
  bool has_anchor = !orders.inputs.empty();
  for (NodeId id = 0; id < graph.size(); ++id) has_anchor |= graph[id].op == Op::Anchor;
  if (!has_anchor) return {graph, {outputs.begin(), outputs.end()}};
  return LayoutChooser(graph, orders).run(outputs);
}

}  // namespace weft
