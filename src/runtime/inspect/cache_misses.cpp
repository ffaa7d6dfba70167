#include "runtime/inspect/cache_misses.h"

#include <algorithm>
#include <tuple>

#include "ir/printer.h"

namespace weft {
namespace {

constexpr size_t kRememberedPlans = 8;
constexpr size_t kRememberedKernels = 256;

template <typename Entry>
void remember(std::deque<Entry>& entries, Entry entry, size_t limit) {
  if (entries.size() == limit) entries.pop_back();
  entries.push_front(std::move(entry));
}

/// The first node at which two graphs differ in more than sizes, types and attributes.
NodeId forkOf(const Graph& a, const Graph& b) {
  NodeId id = 0;
  while (id < std::min(a.size(), b.size()) && a[id].op == b[id].op &&
         std::ranges::equal(a.operands(id), b.operands(id))) {
    ++id;
  }
  return id;
}

std::string planDifference(const PlanHistory::Entry& fresh, const PlanHistory::Entry& known) {
  const auto nameAt = [](const PlanHistory::Entry& entry, NodeId id) {
    return std::string(operatorName(entry.operators, id));
  };
  const auto place = [&](NodeId id) {
    return "operator " + std::to_string(operatorOf(fresh.operators, id) + 1) + " (" +
           nameAt(fresh, id) + ")";
  };
  const NodeId fork = forkOf(fresh.graph, known.graph);
  if (fork < fresh.graph.size() && fork < known.graph.size()) {
    return nameAt(fresh, fork) == nameAt(known, fork)
               ? place(fork) + " has other operands, or operands of another form"
               : place(fork) + " stands where the nearest plan has " + nameAt(known, fork);
  }
  if (fork < fresh.graph.size())
    return "it goes on with " + place(fork) + " where the nearest plan ends";
  if (fork < known.graph.size())
    return "it ends where the nearest plan goes on with " + nameAt(known, fork);
  for (NodeId id = 0; id < fork; ++id) {
    if (fresh.graph[id].type == known.graph[id].type &&
        std::ranges::equal(fresh.graph.shape(id), known.graph.shape(id))) {
      continue;
    }
    return place(id) + " has " + typeToString(fresh.graph, id) + " where the nearest plan has " +
           typeToString(known.graph, id);
  }
  for (NodeId id = 0; id < fork; ++id) {
    if (std::ranges::equal(fresh.graph.attributes(id), known.graph.attributes(id))) continue;
    return place(id) + " has other strides, offsets or options than in the nearest plan";
  }
  return "the program keeps other results of the same operators (" +
         std::to_string(fresh.outputs.size()) + " where it kept " +
         std::to_string(known.outputs.size()) + ")";
}

std::string loopsOf(const Kernel& kernel) {
  return std::to_string(kernel.outer_rank) + " outer and " + std::to_string(kernel.inner_rank) +
         " inner loops with vectors along an " + (kernel.lanes_are_outer ? "outer" : "inner") +
         " one";
}

std::string strideClass(int32_t stride) {
  return stride >= 0 ? "any stride" : "stride " + std::to_string(Access::strideOf(stride));
}

/// Such as "1 more Tanh, 2 fewer Load".
std::string countDifference(const KernelHistory::Entry& fresh, const KernelHistory::Entry& known) {
  constexpr int kMaxListed = 5;
  std::string text;
  int listed = 0;
  for (size_t op = 0; op < fresh.counts.size(); ++op) {
    const int more = fresh.counts[op] - known.counts[op];
    if (more == 0) continue;
    if (listed++ == kMaxListed) return text + " and so on";
    text += (text.empty() ? "" : ", ") + std::to_string(std::abs(more)) +
            (more > 0 ? " more " : " fewer ") + std::string(nameOf(static_cast<Op>(op)));
  }
  return text;
}

/// For kernels that have as many instructions of each Op.
std::string formDifference(const Kernel& fresh, const Kernel& known) {
  if (!std::ranges::equal(fresh.code, known.code, {}, &Instruction::op, &Instruction::op)) {
    return "the same instructions in another order";
  }
  const auto [ours, theirs] =
      std::ranges::mismatch(fresh.code, known.code, {}, &Instruction::type, &Instruction::type);
  if (ours != fresh.code.end()) {
    return std::string(nameOf(ours->type)) + " in place of " + std::string(nameOf(theirs->type));
  }
  if (loopsOf(fresh) != loopsOf(known)) return loopsOf(fresh) + " in place of " + loopsOf(known);
  for (size_t i = 0; i < fresh.code.size(); ++i) {
    if (fresh.code[i].address < 0) continue;
    const auto& strides = fresh.accesses[fresh.code[i].address].strides;
    const auto [own, other] = std::ranges::mismatch(
        strides, known.accesses[known.code[i].address].strides, {}, strideClass, strideClass);
    if (own == strides.end()) continue;
    return "a " + std::string(nameOf(fresh.code[i].op)) + " with " + strideClass(*own) +
           " along loop " + std::to_string(own - strides.begin()) + " in place of " +
           strideClass(*other);
  }
  return "other constants or operands";
}

}  // namespace

std::string PlanHistory::add(const Trace& trace, NodeSpan outputs) {
  Entry fresh{trace.graph, {outputs.begin(), outputs.end()}, trace.operators};
  const auto nearest = std::ranges::max_element(entries_, {}, [&](const Entry& known) {
    return std::tuple(forkOf(fresh.graph, known.graph), known.graph.size() == fresh.graph.size());
  });
  std::string text =
      nearest == entries_.end() ? "it is the first" : planDifference(fresh, *nearest);
  remember(entries_, std::move(fresh), kRememberedPlans);
  return text;
}

std::string KernelHistory::add(const Kernel& kernel, std::string name) {
  Entry fresh{kernel, std::move(name)};
  for (const Instruction& instruction : kernel.code)
    ++fresh.counts[static_cast<size_t>(instruction.op)];
  const auto nearest = std::ranges::min_element(entries_, {}, [&](const Entry& known) {
    int distance = 0;
    for (size_t op = 0; op < fresh.counts.size(); ++op) {
      distance += std::abs(fresh.counts[op] - known.counts[op]);
    }
    return std::tuple(distance, known.name != fresh.name,
                      known.kernel.code.back().type != kernel.code.back().type,
                      known.kernel.rank() != kernel.rank());
  });
  std::string text = "it is the first";
  if (nearest != entries_.end()) {
    text = "beside the nearest, " + nearest->name + ", it has " +
           (fresh.counts == nearest->counts ? formDifference(kernel, nearest->kernel)
                                            : countDifference(fresh, *nearest));
  }
  remember(entries_, std::move(fresh), kRememberedKernels);
  return text;
}

}  // namespace weft
