#include "runtime/run/recovery.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace weft {
namespace {

/// Which nodes are operands of those from `first` up to `end`, or are written to storages.
std::vector<bool> usedNodes(const Trace& trace, NodeId first, NodeId end) {
  std::vector<bool> used(trace.graph.size());
  for (NodeId id = first; id < end; ++id) {
    for (const NodeId operand : trace.graph.operands(id)) used[operand] = true;
  }
  for (const Trace::Write& write : trace.writes) used[write.node] = true;
  return used;
}

/// Keeps the nodes from `first` up to `end`, and the Inputs that they use. Any other node that they
/// use is read from its buffer in `given`.
void keepOnly(Trace& trace, NodeId first, NodeId end,
              const std::unordered_map<NodeId, std::shared_ptr<Buffer>>& given = {}) {
  const Graph& graph = trace.graph;
  const std::vector<bool> used = usedNodes(trace, first, end);
  std::vector<std::shared_ptr<Buffer>> inputs;
  Subgraph part;
  for (NodeId id = 0; id < graph.size(); ++id) {
    part.numbers.push_back(part.graph.size());
    const bool is_input = graph[id].op == Op::Input;
    if (!is_input && id >= first && id < end) {
      part.graph.addCopy(graph, id, part.numbers);
    } else if (used[id]) {
      part.graph.add(Op::Input, graph[id].type, graph.shape(id), {}, Ints{std::ssize(inputs)});
      inputs.push_back(is_input ? trace.inputs[graph.slot(id)] : given.at(id));
    }
  }
  part.numbers.push_back(part.graph.size());
  trace.inputs = std::move(inputs);
  trace.adopt(std::move(part));
}

/// Gives `head` an output for each storage that it writes, which is the previous value for `tail`.
void shareOutputs(Trace& head, Trace& tail) {
  std::unordered_map<uint32_t, NodeId> head_values;
  for (const Trace::Write& write : head.writes) head_values[write.storage] = write.node;
  std::unordered_set<uint32_t> rewritten;
  for (const Trace::Write& write : tail.writes) rewritten.insert(write.storage);

  head.outputs.clear();
  for (Trace::Output& output : tail.outputs) {
    const auto found = head_values.find(output.storage);
    if (found == head_values.end()) continue;
    Trace::Output& early = head.outputs.emplace_back(output);
    early.node = found->second;
    if (rewritten.contains(output.storage)) {
      output.previous = early.buffer = std::make_shared<Buffer>();
    }
  }
  std::erase_if(tail.outputs, [&](const auto& out) { return !rewritten.contains(out.storage); });
}

}  // namespace

std::optional<Trace> splitOffFirstHalf(Trace& trace) {
  if (trace.units.size() < 2) return std::nullopt;
  const auto [cut, moment] = trace.units[trace.units.size() / 2];
  uint32_t next_storage = 0;
  for (const Trace::Write& write : trace.writes) {
    next_storage = std::max(next_storage, write.storage + 1);
  }
  Trace head = trace;
  const auto is_late = [moment](const auto& each) { return each.moment >= moment; };
  std::erase_if(head.units, is_late);
  std::erase_if(head.writes, is_late);
  std::erase_if(trace.units, std::not_fn(is_late));
  std::erase_if(trace.writes, std::not_fn(is_late));
  shareOutputs(head, trace);

  std::unordered_map<NodeId, std::shared_ptr<Buffer>> crossing;
  for (const Trace::Output& output : head.outputs) crossing.emplace(output.node, output.buffer);
  const std::vector<bool> used = usedNodes(trace, cut, trace.graph.size());
  for (NodeId id = 0; id < cut; ++id) {
    if (!used[id] || trace.graph[id].op == Op::Input || crossing.contains(id)) continue;
    // The program has let go of its storage, so it gets one for the way across.
    crossing[id] = std::make_shared<Buffer>();
    head.writes.push_back({next_storage, id, head.turnOf(id), moment - 1});
    head.outputs.push_back({next_storage++, kNever, id, crossing[id]});
  }
  keepOnly(head, 0, cut);
  keepOnly(trace, cut, trace.graph.size(), crossing);
  return head;
}

}  // namespace weft
