#include "passes/placement.h"

#include <algorithm>

namespace weft {
namespace {

/// Work that is cheaper to repeat than to store and load.
constexpr int kRepeatableCost = 6;
/// Bounds on one expression. They keep compile time and the depth of recursion small.
constexpr int kMaxCost = 384;
constexpr int kMaxLoads = 24;

constexpr NodeId kSeveral = kNoNode - 1;

/// How a value is read.
struct Demand {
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
struct Price {
  int cost = 0;
  int loads = 0;
  /// The one load, among those that are not broadcast, if there is only one.
  NodeId full_size_load = kNoNode;
  /// Temporaries that would be freed if the value were computed on the spot.
  int64_t held_bytes = 0;
  /// The first partial write to memory that the value loads from.
  NodeId expires = kNoNode;
};

bool isTinyReduction(const Graph& graph, NodeId id) {
  if (graph.isUnrolled(id)) return true;
  const Ints sizes = graph.sizes(graph.operands(id)[0]);
  size_t last = sizes.size() - 1;
  while (sizes[last] == 1) --last;
  return graph.reduces(id, last) && sizes[last] <= kTinyExtent && graph.elementCount(id) > 1 &&
         graph.elementCount(id) * sizes[last] == product(sizes);
}

bool isNeverInlined(const Graph& graph, NodeId id) {
  const Op op = graph[id].op;
  return isPartialWrite(op) || op == Op::Check || op == Op::Scan ||
         (op == Op::Reduce && !isTinyReduction(graph, id));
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
  return isCall(node.op) || node.op == Op::Keep ||
         (node.op == Op::View && node.type != operand.type);
}

void addReader(const Graph& graph, NodeId reader, size_t position, std::vector<Demand>& demands) {
  const Demand& own = demands[reader];
  const Op op = graph[reader].op;
  Demand& demand = demands[graph.operands(reader)[position]];
  const bool starts_region = own.in_memory || own.shared || own.read_by_index;
  const NodeId region = isPointwise(op) && !starts_region ? own.region : reader;

  demand.shared |= demand.region != kNoNode && demand.region != region;
  demand.region = region;
  demand.live = true;
  demand.last_reader = std::max(demand.last_reader, reader);
  demand.read_by_index |= !isPointwise(op);
  demand.in_memory |= readsMemory(graph, reader, position);
  demand.broadcast |= rereads(graph, reader, position);
  if (isPartialWrite(op) && position == 0) demand.overwritten_by = reader;
  // A view is free, so its readers are really its source's.
  if (op == Op::View && !own.in_memory) {
    demand.shared |= own.shared;
    demand.broadcast |= own.broadcast;
  }
}

std::vector<Demand> findDemands(const Graph& graph, NodeSpan outputs) {
  std::vector<Demand> demands(graph.size());
  for (const NodeId output : outputs) {
    demands[output].is_output = demands[output].live = demands[output].in_memory = true;
  }
  for (NodeId id = 1; id < graph.size(); ++id) {
    demands[id].barriers_before =
        demands[id - 1].barriers_before + (isBarrier(graph[id - 1].op) ? 1 : 0);
  }
  for (NodeId id = graph.size(); id-- > 0;) {
    demands[id].live |= graph.mayFail(id);
    if (!demands[id].live) continue;
    for (size_t i = 0; i < graph[id].operand_count; ++i) addReader(graph, id, i, demands);
  }
  return demands;
}

Price priceOf(const Graph& graph, NodeId id, const std::vector<Demand>& demands,
              const std::vector<Price>& prices) {
  Price price{.cost = costOf(graph[id].op)};
  const NodeSpan operands = graph.operands(id);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (i > 0 && operands[i] == operands[i - 1]) continue;
    const Price& operand = prices[operands[i]];
    price.cost += operand.cost;
    price.loads += operand.loads;
    if (demands[operands[i]].last_reader == id) price.held_bytes += operand.held_bytes;
    if (operand.full_size_load != kNoNode &&
        (graph[id].op == Op::Gather || !rereads(graph, id, i))) {
      const bool is_new =
          price.full_size_load != kNoNode && price.full_size_load != operand.full_size_load;
      price.full_size_load = is_new ? kSeveral : operand.full_size_load;
    }
    price.expires = std::min(price.expires, operand.expires);
  }
  // Two views of one value are two loads.
  if (graph[id].op == Op::View && price.full_size_load < kSeveral) price.full_size_load = id;
  if (graph[id].op == Op::Reduce) {
    const int64_t terms = graph.elementCount(operands[0]) / graph.elementCount(id);
    price.cost *= static_cast<int>(std::max(terms, kTinyExtent));
  }
  // A view of a view adds no instruction, but it does deepen the recursion.
  if (graph[id].op == Op::View && graph[operands[0]].op == Op::View) ++price.cost;
  return price;
}

bool isWorthAStage(const Graph& graph, NodeId id, const std::vector<Demand>& demands,
                   const Price& price) {
  const Demand& demand = demands[id];
  if (price.cost > kMaxCost || price.loads > kMaxLoads) return true;
  // Inlined past a partial write, a small value would force a copy of all that it reads from.
  if (price.expires != kNoNode && id < price.expires && demand.last_reader > price.expires &&
      graph.elementCount(id) < graph.elementCount(price.expires)) {
    return true;
  }
  // Waiting for a later reader, a running total would hold all its terms, and a slice its whole.
  if (demands[demand.last_reader].barriers_before > demand.barriers_before &&
      price.held_bytes >= 2 * graph.byteCount(id)) {
    return true;
  }
  if (graph[id].op == Op::View) return false;
  const bool costly = price.cost > kRepeatableCost;
  return (demand.shared && (costly || price.full_size_load == kSeveral)) ||
         (demand.broadcast && costly);
}

}  // namespace

std::vector<Placement> placeValues(const Graph& graph, NodeSpan outputs) {
  const std::vector<Demand> demands = findDemands(graph, outputs);
  std::vector<Placement> placements(graph.size(), Placement::Dead);
  std::vector<Price> prices(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Demand& demand = demands[id];
    if (!demand.live) continue;
    const Op op = graph[id].op;
    prices[id] = {.loads = 1, .full_size_load = id, .expires = demand.overwritten_by};
    if (op != Op::Input && !demand.is_output) prices[id].held_bytes = graph.byteCount(id);
    if (op == Op::Input || isCall(op) || op == Op::Result) {
      placements[id] = Placement::Given;
      continue;
    }
    placements[id] = Placement::Stage;
    if (demand.in_memory || isNeverInlined(graph, id)) continue;
    const Price price = priceOf(graph, id, demands, prices);
    if (isWorthAStage(graph, id, demands, price)) continue;
    placements[id] = Placement::Inline;
    prices[id] = price;
  }
  return placements;
}

}  // namespace weft
