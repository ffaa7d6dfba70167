#include "passes/narrow_weights.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/contraction.h"
#include "ir/range.h"

namespace weft {
namespace {

constexpr size_t kMaxFormulaNodes = 32;
/// Shorter groups would spend their time on parameters.
constexpr int64_t kMinGroupSize = 8;

/// Where the elements over the batch, the columns, the groups and a group lie in some value.
struct Place {
  NodeId node = kNoNode;
  Layout layout;
};

struct Match {
  std::vector<NodeId> operands;
  Contraction contraction;
};

Layout inGroups(Layout factor, int64_t group_size) {
  factor.insert(2, factor.sizes[2] / group_size, factor.strides[2] * group_size);
  factor.sizes[3] = group_size;
  return factor;
}

/// The integers that a type holds with none missing between them.
Range exactIntegersOf(DType type) {
  if (!isFloat(type)) return Range::of(type);
  const int bits = type == DType::BF16 ? 8 : type == DType::F16 ? 11 : 24;
  return {-(int64_t{1} << bits), int64_t{1} << bits};
}

/// Follows one right factor down to its codes, and then up again through what is done to them.
class FormulaMatcher {
 public:
  FormulaMatcher(const Graph& graph, NodeId call) : graph_(graph), call_(call) {}

  std::optional<Match> run() {
    const Contraction whole = Contraction::of(graph_, call_);
    if (whole.left.rank() != 3 || whole.right.rank() != 3 || whole.depth_rank != 1 ||
        whole.batch_follows_rows || !whole.margins.empty() || graph_[call_].type != DType::F32) {
      return std::nullopt;
    }
    // Each attempt that fails has met more of the sizes that a group may have.
    for (int64_t size = whole.depth(); size > 0;) {
      if (std::optional<Match> match = attempt(whole, size)) return match;
      const auto smaller = std::ranges::find_if(sizes_seen_, [&](int64_t seen) {
        return seen < size && seen >= kMinGroupSize && seen % 2 == 0 && whole.depth() % seen == 0;
      });
      size = smaller == sizes_seen_.end() ? 0 : *smaller;
    }
    return std::nullopt;
  }

 private:
  /// A cast, or an operation with a parameter.
  struct Link {
    NodeId node;
    Place parameter;
  };

  std::optional<Match> attempt(const Contraction& whole, int64_t group_size) {
    const NodeId right = graph_.operands(call_)[1];
    std::vector<Link> links;
    Place codes{right, inGroups(whole.right, group_size)};
    while (!isCode(graph_[codes.node].type)) {
      if (links.size() == kMaxFormulaNodes || !descend(codes, links)) return std::nullopt;
    }
    Coding coding{graph_[codes.node].type, graph_[right].type};
    while (seeThroughView(codes)) {
    }
    Match match{{graph_.operands(call_)[0], codes.node},
                {inGroups(whole.left, group_size), codes.layout, 2}};
    std::ranges::reverse(links);
    if (!addAdjustments(links, coding, match.operands)) return std::nullopt;
    match.contraction.coding = std::move(coding);
    return match;
  }

  static bool isCode(DType type) { return byteSize(type) == 1 && type != DType::Bool; }

  bool seeThroughView(Place& place) {
    if (graph_[place.node].op != Op::View) return false;
    const NodeId source = graph_.operands(place.node)[0];
    const DType type = graph_[place.node].type;
    if (graph_[source].type != type && !(isCode(type) && isCode(graph_[source].type))) return false;
    sizes_seen_.insert(graph_.shape(place.node).begin(), graph_.shape(place.node).end());
    std::optional<Layout> layout = compose(place.layout, graph_.layout(place.node));
    if (layout) place = {source, std::move(*layout)};
    return layout.has_value();
  }

  bool descend(Place& place, std::vector<Link>& links) {
    if (seeThroughView(place)) return true;
    const Op op = graph_[place.node].op;
    const NodeSpan operands = graph_.operands(place.node);
    if (op == Op::Cast) {
      links.push_back({std::exchange(place.node, operands[0])});
      return graph_[place.node].rank > 0;
    }
    const bool commutes = op == Op::Add || op == Op::Mul;
    if (!commutes && op != Op::Sub && op != Op::Div) return false;
    for (size_t own = 0; own < (commutes ? 2 : 1); ++own) {
      if (graph_[operands[own]].rank == 0) continue;
      if (std::optional<Place> parameter = parameterAt({operands[1 - own], place.layout})) {
        links.push_back({std::exchange(place.node, operands[own]), std::move(*parameter)});
        return true;
      }
    }
    return false;
  }

  /// The narrowest value that has the same numbers, if they do not change along a group.
  std::optional<Place> parameterAt(Place place) {
    if (graph_[place.node].rank == 0) place.layout = {place.layout.sizes, Ints(4)};
    place = narrowest(place, kMaxFormulaNodes);
    if (place.layout.strides[3] != 0 || !holds(DType::F32, graph_[place.node].type) ||
        graph_[place.node].type == DType::Bool) {
      return std::nullopt;
    }
    place.layout.sizes.pop_back();
    place.layout.strides.pop_back();
    return place;
  }

  Place narrowest(Place place, size_t reach) {
    const DType type = graph_[place.node].type;
    Place inner = place;
    if (graph_[place.node].op == Op::Cast) {
      inner.node = graph_.operands(place.node)[0];
    } else if (!seeThroughView(inner) || graph_[inner.node].type != type) {
      return place;
    }
    if (reach > 0) inner = narrowest(std::move(inner), reach - 1);
    return holds(type, graph_[inner.node].type) ? inner : place;
  }

  /// All is done in F32, so what the formula does in other types has to be exact, or a rounding.
  bool addAdjustments(std::span<const Link> links, Coding& coding,
                      std::vector<NodeId>& operands) const {
    std::optional<Range> integers;
    if (hasRange(coding.codes)) integers = Range::of(coding.codes);
    DType narrowest = coding.codes;
    for (const auto& [node, parameter] : links) {
      const DType type = graph_[node].type;
      const Op op = graph_[node].op;
      if (op != Op::Cast) {
        const DType given = graph_[parameter.node].type;
        integers = integers && hasRange(given) && op != Op::Div
                       ? std::optional(rangeOfPointwise(op, DType::I64,
                                                        std::array{*integers, Range::of(given)}))
                       : std::nullopt;
        if (integers && !exactIntegersOf(DType::F32).contains(*integers)) integers.reset();
        coding.adjustments.push_back({op, parameter.layout});
        operands.push_back(parameter.node);
        narrowest = DType::F32;
      }
      if (integers && type != DType::F64 && exactIntegersOf(type).contains(*integers)) continue;
      if (mathType(type) != DType::F32) return false;
      if (holds(type, narrowest)) continue;
      if (narrowest != DType::F32) return false;
      coding.adjustments.back().rounding = narrowest = type;
      integers.reset();
    }
    return coding.adjustments.size() <= Coding::kMaxAdjustments;
  }

  const Graph& graph_;
  NodeId call_;
  std::set<int64_t, std::greater<>> sizes_seen_;
};

}  // namespace

Rewritten keepWeightsNarrow(Rewritten program) {
  const Graph& old = program.graph;
  std::map<NodeId, Match> matches;
  for (NodeId id = 0; id < old.size(); ++id) {
    if (old[id].op != Op::Contract || old[old.operands(id)[1]].op == Op::Input) continue;
    if (std::optional<Match> match = FormulaMatcher(old, id).run()) matches[id] = std::move(*match);
  }
  if (matches.empty()) return program;

  // Every node keeps its number. The formulas stay, and are dead unless something else reads them.
  Graph graph;
  std::vector<NodeId> copies;
  for (NodeId id = 0; id < old.size(); ++id) {
    const auto match = matches.find(id);
    copies.push_back(match == matches.end() ? graph.addCopy(old, id, copies)
                                            : addContractionOfCodes(graph, match->second.operands,
                                                                    match->second.contraction));
  }
  program.graph = std::move(graph);
  return program;
}

}  // namespace weft
