#include "passes/placement.h"

#include <algorithm>

namespace weft {
namespace {

/// Work that is cheaper to repeat than to store and load.
constexpr int kMaxRecomputedCost = 6;
/// Bounds on one expression. They keep compile time and the depth of recursion small.
constexpr int kMaxCost = 384;
constexpr int kMaxLoads = 24;

constexpr NodeId kSeveral = kNoNode - 1;

/// How a value is read.
struct Usage {
  /// Pointwise readers in one region see the value at the same position, and so share one copy.
  NodeId region = kNoNode;
  NodeId last_reader = 0;
  NodeId overwritten_by = kNoNode;
  uint32_t barriers_before = 0;
  bool is_output = false;
  bool live = false;
  bool in_memory = false;
  bool shared = false;
  bool broadcast = false;
  bool read_by_index = false;
};

/// What a reader pays to have a value inlined.
struct InlineCost {
  int cost = 0;
  int loads = 0;
  /// The one load, among those that are not broadcast, if there is only one.
  NodeId full_size_load = kNoNode;
  /// Temporaries that would be freed if the value were computed on the spot.
  int64_t held_bytes = 0;
  /// The first partial write to memory that the value loads from.
  NodeId clobbered_by = kNoNode;
};

bool isTinyReduction(const Graph& graph, NodeId id) {
  if (graph.isUnrolled(id)) return true;
  const Ints sizes = graph.sizes(graph.operands(id)[0]);
  size_t last = sizes.size() - 1;
  while (sizes[last] == 1) --last;
  return graph.reduces(id, last) && sizes[last] <= kTinyExtent && graph.elementCount(id) > 1 &&
         graph.elementCount(id) * sizes[last] == product(sizes);
}

/// Whether `reader` visits elements of its operand number `position` more than once.
bool rereads(const Graph& graph, NodeId reader, size_t position) {
  const Op op = graph[reader].op;
  if (position == 0 && op == Op::Gather) return true;
  if (op == Op::View) {
    return graph.layout(reader).broadcasts() ||
           graph.byteCount(reader) > graph.byteCount(graph.operands(reader)[0]);
  }
  return graph[graph.operands(reader)[position]].rank == 0 && graph.elementCount(reader) > 1;
}

bool readsMemory(const Graph& graph, NodeId reader, size_t position) {
  const Node& node = graph[reader];
  const Node& operand = graph[graph.operands(reader)[position]];
  if (isPartialWrite(node.op)) return position == 0 && operand.op != Op::Empty;
  return has(node.op, trait::kTakesBuffers) || (node.op == Op::View && node.type != operand.type);
}

void addReader(const Graph& graph, NodeId reader, size_t position, std::vector<Usage>& usages) {
  const Usage& own = usages[reader];
  const Op op = graph[reader].op;
  Usage& usage = usages[graph.operands(reader)[position]];
  const bool starts_region = own.in_memory || own.shared || own.read_by_index;
  const NodeId region = isPointwise(op) && !starts_region ? own.region : reader;

  usage.shared |= usage.region != kNoNode && usage.region != region;
  usage.region = region;
  usage.live = true;
  usage.last_reader = std::max(usage.last_reader, reader);
  usage.read_by_index |= !isPointwise(op);
  usage.in_memory |= readsMemory(graph, reader, position);
  usage.broadcast |= rereads(graph, reader, position);
  if (isPartialWrite(op) && position == 0) usage.overwritten_by = reader;
  // A view is free, so its readers are really its source's.
  if (op == Op::View && !own.in_memory) usage.shared |= own.shared;
  // What is padded or widened is the smaller value to store, and may be a contraction's epilogue.
  const bool enlarges =
      op == Op::Pad ? position == 0
                    : op == Op::Cast && isNarrowFloat(graph[graph.operands(reader)[0]].type);
  if ((op == Op::View || enlarges) && !own.in_memory) usage.broadcast |= own.broadcast;
}

std::vector<Usage> findUsages(const Graph& graph, NodeSpan outputs) {
  std::vector<Usage> usages(graph.size());
  for (const NodeId output : outputs) {
    usages[output].is_output = usages[output].live = usages[output].in_memory = true;
  }
  for (NodeId id = 1; id < graph.size(); ++id) {
    usages[id].barriers_before =
        usages[id - 1].barriers_before + (isBarrier(graph[id - 1].op) ? 1 : 0);
  }
  for (NodeId id = graph.size(); id-- > 0;) {
    usages[id].live |= graph.mayFail(id);
    if (!usages[id].live) continue;
    for (size_t i = 0; i < graph[id].operand_count; ++i) addReader(graph, id, i, usages);
  }
  return usages;
}

InlineCost inlineCostOf(const Graph& graph, NodeId id, const std::vector<Usage>& usages,
                        const std::vector<InlineCost>& costs) {
  InlineCost inlined{.cost = costOf(graph[id].op)};
  const NodeSpan operands = graph.operands(id);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (i > 0 && operands[i] == operands[i - 1]) continue;
    const InlineCost& operand = costs[operands[i]];
    inlined.cost += operand.cost;
    inlined.loads += operand.loads;
    if (usages[operands[i]].last_reader == id) inlined.held_bytes += operand.held_bytes;
    if (operand.full_size_load != kNoNode &&
        (graph[id].op == Op::Gather || !rereads(graph, id, i))) {
      const bool is_new =
          inlined.full_size_load != kNoNode && inlined.full_size_load != operand.full_size_load;
      inlined.full_size_load = is_new ? kSeveral : operand.full_size_load;
    }
    inlined.clobbered_by = std::min(inlined.clobbered_by, operand.clobbered_by);
  }
  // Two views of one value are two loads.
  if (graph[id].op == Op::View && inlined.full_size_load < kSeveral) inlined.full_size_load = id;
  if (graph[id].op == Op::Reduce) {
    const int64_t terms = graph.elementCount(operands[0]) / graph.elementCount(id);
    inlined.cost *= static_cast<int>(std::max(terms, kTinyExtent));
  }
  // A view of a view adds no instruction, but it does deepen the recursion.
  if (graph[id].op == Op::View && graph[operands[0]].op == Op::View) ++inlined.cost;
  return inlined;
}

/// Whether it would be a contraction's epilogue, which is stored for nothing.
bool followsContraction(const Graph& graph, NodeId id, const InlineCost& inlined) {
  NodeId source = inlined.full_size_load;
  if (source >= kSeveral || !isPointwise(graph[id].op)) return false;
  while (graph[source].op == Op::View) source = graph.operands(source)[0];
  return graph[source].op == Op::Result && isContraction(graph[graph.operands(source)[0]].op) &&
         graph.elementCount(source) == graph.elementCount(id);
}

bool isWorthAStage(const Graph& graph, NodeId id, const std::vector<Usage>& usages,
                   const InlineCost& inlined) {
  const Usage& usage = usages[id];
  if (inlined.cost > kMaxCost || inlined.loads > kMaxLoads) return true;
  // Inlined past a partial write, a small value would force a copy of all that it reads from.
  if (inlined.clobbered_by != kNoNode && id < inlined.clobbered_by &&
      usage.last_reader > inlined.clobbered_by &&
      graph.elementCount(id) < graph.elementCount(inlined.clobbered_by)) {
    return true;
  }
  // Waiting for a later reader, a running total would hold all its terms, and a slice its whole.
  if (usages[usage.last_reader].barriers_before > usage.barriers_before &&
      inlined.held_bytes >= 2 * graph.byteCount(id)) {
    return true;
  }
  if (graph[id].op == Op::View) return false;
  const bool costly = inlined.cost > kMaxRecomputedCost;
  return (usage.shared && (costly || inlined.full_size_load == kSeveral)) ||
         (usage.broadcast && (costly || followsContraction(graph, id, inlined)));
}

}  // namespace

std::vector<Placement> placeValues(const Graph& graph, NodeSpan outputs) {
  const std::vector<Usage> usages = findUsages(graph, outputs);
  std::vector<Placement> placements(graph.size(), Placement::Dead);
  std::vector<InlineCost> costs(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Usage& usage = usages[id];
    if (!usage.live) continue;
    const Op op = graph[id].op;
    costs[id] = {.loads = 1, .full_size_load = id, .clobbered_by = usage.overwritten_by};
    if (op != Op::Input && !usage.is_output) costs[id].held_bytes = graph.byteCount(id);
    if (has(op, trait::kExternal)) {
      placements[id] = Placement::External;
      continue;
    }
    placements[id] = Placement::Stage;
    if (usage.in_memory || has(op, trait::kNeverInlined)) continue;
    if (op == Op::Reduce && !isTinyReduction(graph, id)) continue;
    const InlineCost inlined = inlineCostOf(graph, id, usages, costs);
    if (isWorthAStage(graph, id, usages, inlined)) continue;
    placements[id] = Placement::Inline;
    costs[id] = inlined;
  }
  return placements;
}

}  // namespace weft
