#include "passes/inlining.h"

#include <algorithm>
#include <map>
#include <utility>

#include "passes/written_runs.h"

namespace weft {
namespace {

/// One attempt to express a node over given loops. A value is asked for at a *position*: an affine
/// expression for its row-major element number. The variables are the loops, then the indices of
/// gathers and scatters.
class Inliner {
 public:
  Inliner(const Graph& graph, const std::vector<Placement>& placements, NodeId root,
          const Loops& loops)
      : graph_(graph), placements_(placements), root_(root), loops_(loops) {
    for (const Loop& loop : loops) {
      extents_.push_back(loop.extent);
      ranges_.push_back({0, loop.extent - 1});
    }
    positions_.push_back({0, rowMajorStrides(extents_)});
    positions_.push_back({0, Ints(loops.size())});
  }

  /// If this fails, `split()` or else `toMaterialize()` says what to change before the next
  /// attempt.
  std::optional<Body> run() {
    emitRoot();
    if (failed_) return std::nullopt;
    return body_.finish();
  }

  const std::optional<Split>& split() const { return split_; }
  NodeId toMaterialize() const { return to_materialize_; }

 private:
  static constexpr size_t kLoopPosition = 0;
  static constexpr size_t kZeroPosition = 1;

  /// Where a value is wanted.
  struct Site {
    size_t position = kLoopPosition;
    ValueId guard = kNoValue;
    /// The last value that was entered through an index primitive. Putting it in memory ends any
    /// trouble with indices further down.
    NodeId entered = kNoNode;
  };

  void emitRoot() {
    const Node& node = graph_[root_];
    const NodeSpan operands = graph_.operands(root_);
    if (node.op == Op::Check) {
      body_.add({.op = Op::Check,
                 .operands = {valueOf(operands[0], {}), valueOf(operands[1], {}), kNoValue},
                 .immediate = root_});
    } else if (isPartialWrite(node.op)) {
      const ValueId value = valueOf(operands[1], {});
      store(graph_.writeCombiner(root_), value, selected(root_, {}));
    } else if (innerCount(loops_) > 1) {
      const ValueId total = body_.add({.op = node.op,
                                       .type = node.type,
                                       .operands = {valueOf(operands[0], {}), kNoValue, kNoValue},
                                       .tag = isWindowSum() ? kShortSum : 0,
                                       .immediate = static_cast<int64_t>(graph_.combiner(root_))});
      store(kOverwrite, total, node.op == Op::Scan ? positions_[kLoopPosition] : outerPosition());
    } else {
      store(kOverwrite, compute(root_, {}), Affine(positions_[kLoopPosition]));
    }
  }

  bool isWindowSum() const {
    constexpr int64_t kMaxRows = 128;
    const NodeId source = graph_.operands(root_)[0];
    return graph_[source].op == Op::Reduce && graph_.isUnrolled(source) &&
           innerCount(loops_) <= kMaxRows;
  }

  Affine outerPosition() const {
    Affine position{0, Ints(loops_.size())};
    int64_t stride = 1;
    for (size_t d = loops_.size(); d-- > 0;) {
      if (loops_[d].inner) continue;
      position.strides[d] = stride;
      stride *= loops_[d].extent;
    }
    return position;
  }

  ValueId valueOf(NodeId id, Site site) {
    if (failed_) return 0;
    // One element can be read anywhere, and such a load is hoisted out of the loops.
    if (graph_.elementCount(id) == 1) site = {kZeroPosition, kNoValue, site.entered};
    const auto key = std::tuple(id, site.position, site.guard);
    if (const auto known = values_.find(key); known != values_.end()) return known->second;
    const ValueId value =
        placements_[id] == Placement::Inline ? compute(id, site) : load(id, graph_[id].type, site);
    values_.emplace(key, value);
    return value;
  }

  ValueId compute(NodeId id, const Site& site) {
    const Node& node = graph_[id];
    switch (node.op) {
      case Op::Empty: return body_.add({.op = Op::Constant, .type = node.type});
      case Op::Constant:
      case Op::Scalar:
        return body_.add({.op = node.op, .type = node.type, .immediate = graph_.attributes(id)[0]});
      case Op::Iota: return index(id, 0, Affine(positions_[site.position]), DType::I64);
      case Op::Keep: return valueOf(graph_.operands(id)[0], site);
      case Op::View:
      case Op::Gather: return computeView(id, site);
      case Op::Pad: return computePad(id, site);
      case Op::Reduce: return unrollReduction(id, site);
      default: break;
    }
    const NodeSpan operands = graph_.operands(id);
    if (node.op == Op::Cast && node.type == DType::I32 && graph_[operands[0]].op == Op::Iota &&
        placements_[operands[0]] == Placement::Inline) {
      return index(id, 0, Affine(positions_[site.position]), DType::I32);
    }
    Instruction instruction{.op = node.op, .type = node.type};
    for (size_t i = 0; i < operands.size(); ++i)
      instruction.operands[i] = valueOf(operands[i], site);
    return body_.add(instruction);
  }

  ValueId computeView(NodeId id, const Site& site) {
    const NodeId source = graph_.operands(id)[0];
    const Site inside{intern(selected(id, site)), site.guard, source};
    if (graph_[source].type != graph_[id].type) return load(source, graph_[id].type, inside);
    return valueOf(source, inside);
  }

  /// The position in its first operand that a View, Gather, Update or Scatter stands for.
  Affine selected(NodeId id, const Site& site) {
    const Layout layout = graph_.layout(id).coalesced();
    Affine result{layout.offset, Ints(loops_.size())};
    if (layout.rank() == 1) {
      result.addScaled(positions_[site.position], layout.strides[0]);
    } else {
      const std::vector<Affine> coordinates = coordinatesAt(site, layout.sizes);
      for (size_t d = 0; d < coordinates.size(); ++d) {
        result.addScaled(coordinates[d], layout.strides[d]);
      }
    }
    const NodeSpan indices = graph_.indices(id);
    for (size_t i = 0; i < indices.size(); ++i) {
      const IndexedAxis axis = graph_.indexedAxis(id, i);
      // Clamped, so that a bad index is harmless until its Check reports it.
      const ValueId last = size(id, static_cast<int32_t>(i), axis.extent - 1);
      const ValueId zero = body_.add({.op = Op::Constant, .type = DType::I64});
      const ValueId floored = binary(Op::Max, DType::I64, valueOf(indices[i], site), zero);
      index_values_.push_back(binary(Op::Min, DType::I64, floored, last));
      last_indices_.push_back(axis.extent - 1);
      ranges_.push_back({0, axis.extent - 1});
      result.strides.resize(ranges_.size());
      result.strides.back() = axis.stride;
    }
    return result;
  }

  ValueId computePad(NodeId id, const Site& site) {
    const NodeId inside = graph_.operands(id)[0];
    const NodeId outside = graph_.operands(id)[1];
    const Layout piece = Layout::rowMajor(graph_.sizes(inside));
    std::vector<Affine> coordinates = coordinatesAt(site, graph_.sizes(id));
    const std::vector<Range> whole = ranges_;

    Affine position{0, Ints(loops_.size())};
    ValueId within = kNoValue;
    bool reachable = true;
    for (size_t d = 0; d < coordinates.size() && reachable; ++d) {
      Affine& coordinate = coordinates[d];
      coordinate.offset -= graph_.attributes(id)[d];
      position.addScaled(coordinate, piece.strides[d]);
      const Range range = coordinate.bounds(ranges_);
      if (range.low >= 0 && range.high < piece.sizes[d]) continue;
      reachable = range.high >= 0 && range.low < piece.sizes[d];
      if (reachable) within = both(within, isInRange(id, d, coordinate, piece.sizes[d]));
      narrow(coordinate, piece.sizes[d]);
    }
    const ValueId value =
        reachable ? valueOf(inside, {intern(position), both(site.guard, within), inside}) : 0;
    std::ranges::copy(whole, ranges_.begin());

    if (!reachable) return valueOf(outside, site);
    if (within == kNoValue || graph_[outside].op == Op::Empty) return value;
    return body_.add({.op = Op::Select,
                      .type = graph_[id].type,
                      .operands = {within, value, valueOf(outside, site)}});
  }

  /// `0 <= coordinate < limit`, as one unsigned comparison, in 32 bits where they are enough.
  ValueId isInRange(NodeId id, size_t dim, const Affine& coordinate, int64_t limit) {
    const DType type = std::in_range<int32_t>(graph_.shape(id)[dim]) ? DType::U32 : DType::U64;
    const auto tag = static_cast<int32_t>(2 * dim);
    return binary(Op::Less, DType::Bool, index(id, tag, coordinate, type),
                  size(id, tag + 1, limit, type));
  }

  /// Assumes `0 <= coordinate < limit`, if that bounds a single variable.
  void narrow(const Affine& coordinate, int64_t limit) {
    const auto& strides = coordinate.strides;
    const auto unit = std::ranges::find(strides, 1);
    if (unit == strides.end() || std::ranges::count(strides, 0) + 1 != std::ssize(strides)) return;
    Range& range = ranges_[unit - strides.begin()];
    range.low = std::max(range.low, -coordinate.offset);
    range.high = std::min(range.high, limit - 1 - coordinate.offset);
  }

  ValueId unrollReduction(NodeId id, const Site& site) {
    const NodeId source = graph_.operands(id)[0];
    const int64_t extent = graph_.elementCount(source) / graph_.elementCount(id);
    Affine position;
    position.addScaled(positions_[site.position], extent);
    // Only in a window: the program's own products are rounded before it sums them.
    const bool sums_products = graph_.isUnrolled(id) && graph_.combiner(id) == Op::Add &&
                               graph_[source].op == Op::Mul &&
                               placements_[source] == Placement::Inline;
    ValueId total = kNoValue;
    for (int64_t i = 0; i < extent; ++i, ++position.offset) {
      const Site tap{intern(position), site.guard, site.entered};
      if (i > 0 && sums_products) {
        const NodeSpan factors = graph_.operands(source);
        total =
            body_.add({.op = Op::MulAdd,
                       .type = graph_[id].type,
                       .operands = {valueOf(factors[0], tap), valueOf(factors[1], tap), total}});
        continue;
      }
      const ValueId term = valueOf(source, tap);
      total = i == 0 ? term : binary(graph_.combiner(id), graph_[id].type, total, term);
    }
    return total;
  }

  std::vector<Affine> coordinatesAt(const Site& site, IntSpan sizes) {
    const Affine& position = positions_[site.position];
    if (auto coordinates = toCoordinates(position, ranges_, sizes)) return std::move(*coordinates);
    if (!failed_) {
      failed_ = true;
      split_ = findSplit(position, extents_, sizes);
      to_materialize_ = site.entered;
    }
    return {};
  }

  size_t intern(const Affine& position) {
    const auto found = std::ranges::find(positions_, position);
    if (found != positions_.end()) return found - positions_.begin();
    positions_.push_back(position);
    return positions_.size() - 1;
  }

  ValueId binary(Op op, DType type, ValueId a, ValueId b) {
    return body_.add({.op = op, .type = type, .operands = {a, b, kNoValue}});
  }

  ValueId both(ValueId a, ValueId b) {
    if (a == kNoValue || b == kNoValue) return std::max(a, b);
    return binary(Op::And, DType::Bool, a, b);
  }

  /// A number that is passed at launch, because it depends on sizes.
  ValueId size(NodeId origin, int32_t tag, int64_t value, DType type = DType::I64) {
    return index(origin, tag, {value}, type);
  }

  ValueId index(NodeId origin, int32_t tag, const Affine& position, DType type) {
    const ValueId value = body_.add(
        {.op = Op::Index, .type = type, .tag = tag, .immediate = origin}, loopPart(position));
    ValueId moved = displacement(origin, position);
    if (moved == kNoValue) return value;
    if (type != DType::I64)
      moved = body_.add({.op = Op::Cast, .type = type, .operands = {moved, kNoValue, kNoValue}});
    return binary(Op::Add, type, value, moved);
  }

  Affine loopPart(Affine position) const {
    position.strides.resize(loops_.size());
    return position;
  }

  /// The part of a position that depends on data.
  ValueId displacement(NodeId origin, const Affine& position) {
    ValueId total = kNoValue;
    for (size_t i = 0; i < index_values_.size(); ++i) {
      const int64_t stride = position.stride(loops_.size() + i);
      if (stride == 0) continue;
      ValueId term = index_values_[i];
      if (stride != 1) {
        const bool are_narrow =
            std::in_range<uint32_t>(stride) && std::in_range<uint32_t>(last_indices_[i]);
        term = body_.add(
            {.op = Op::Mul,
             .type = DType::I64,
             .operands = {term, size(origin, -1 - static_cast<int32_t>(i), stride), kNoValue},
             .tag = are_narrow ? kNarrowFactors : 0});
      }
      total = total == kNoValue ? term : binary(Op::Add, DType::I64, total, term);
    }
    return total;
  }

  ValueId load(NodeId id, DType type, const Site& site) {
    const Affine& position = positions_[site.position];
    return body_.add({.op = Op::Load,
                      .type = type,
                      .operands = {displacement(id, position), site.guard, kNoValue},
                      .immediate = id},
                     loopPart(position));
  }

  void store(Op combiner, ValueId value, const Affine& position) {
    if (failed_) return;
    body_.add({.op = combiner == kOverwrite ? Op::Store : Op::Accumulate,
               .type = body_[value].type,
               .operands = {displacement(root_, position), value, kNoValue},
               .tag = static_cast<int32_t>(combiner),
               .immediate = root_},
              loopPart(position));
  }

  const Graph& graph_;
  const std::vector<Placement>& placements_;
  NodeId root_;
  const Loops& loops_;
  Ints extents_;
  std::vector<Range> ranges_;
  std::vector<ValueId> index_values_;
  /// What each is clamped to. Its range may be narrower, but only under a guard.
  Ints last_indices_;
  std::vector<Affine> positions_;
  std::map<std::tuple<NodeId, size_t, ValueId>, ValueId> values_;
  BodyBuilder body_;
  bool failed_ = false;
  std::optional<Split> split_;
  NodeId to_materialize_ = kNoNode;
};

Loops initialLoops(const Graph& graph, NodeId id) {
  const Op op = graph[id].op;
  const NodeId domain = op == Op::Reduce ? graph.operands(id)[0] : graph.regionOf(id);
  Loops loops;
  const Ints sizes = graph.sizes(domain);
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] > 1) loops.push_back({sizes[d], isReduction(op) && graph.reduces(id, d)});
  }
  return loops;
}

Stage inlineInto(const Graph& graph, std::vector<Placement>& placements, NodeId id) {
  Loops loops = initialLoops(graph, id);
  while (true) {
    Inliner inliner(graph, placements, id, loops);
    if (std::optional<Body> body = inliner.run()) return {id, std::move(loops), std::move(*body)};
    if (const std::optional<Split>& split = inliner.split()) {
      Loop& outer = loops[split->variable];
      outer.extent /= split->factor;
      loops.insert(loops.begin() + static_cast<ptrdiff_t>(split->variable) + 1,
                   {split->factor, outer.inner});
    } else {
      const NodeId value = inliner.toMaterialize();
      ensure(value != kNoNode && placements[value] == Placement::Inline,
             "a stage cannot index its own operands");
      placements[value] = Placement::Stage;
      loops = initialLoops(graph, id);
    }
  }
}

/// Whether a partial write, done in place, could change an element of its base before reading it.
bool readsWhatItOverwrites(const Graph& graph, const Stage& stage) {
  const NodeId base = graph.operands(stage.node)[0];
  const Instruction& store = stage.effect();
  const Affine& written = stage.body.addressOf(store);
  std::vector<Range> ranges;
  for (const Loop& loop : stage.loops) ranges.push_back({0, loop.extent - 1});
  return std::ranges::any_of(stage.body.code, [&](const Instruction& load) {
    if (!load.loads(base)) return false;
    if (graph[stage.node].op == Op::Scatter || load.isDisplaced() || load.type != store.type) {
      return true;
    }
    const Affine& read = stage.body.addressOf(load);
    const Range a = read.bounds(ranges);
    const Range b = written.bounds(ranges);
    return read != written && a.low <= b.high && b.low <= a.high;
  });
}

Stage buildPartialWrite(const Graph& graph, std::vector<Placement>& placements, NodeId id) {
  Stage stage = inlineInto(graph, placements, id);
  const NodeId value = graph.operands(id)[1];
  // A small region goes through a temporary. For a large one, copying the rest costs less.
  if (placements[value] == Placement::Inline && 2 * graph.byteCount(value) < graph.byteCount(id) &&
      readsWhatItOverwrites(graph, stage)) {
    placements[value] = Placement::Stage;
    stage = inlineInto(graph, placements, id);
  }
  stage.needs_fresh_buffer = readsWhatItOverwrites(graph, stage);
  const Affine& written = stage.body.addressOf(stage.effect());
  for (size_t d = 0; d < stage.loops.size(); ++d) stage.loops[d].inner = written.strides[d] == 0;
  return stage;
}

/// Whether a scatter moves enough whole rows for threads to share them out by their one index.
bool scattersManyRows(const Graph& graph, NodeId id) {
  if (graph.indices(id).size() != 1) return false;
  const int64_t rows = graph.elementCount(sourceOfIndex(graph, graph.indices(id)[0]));
  return rows >= kManyScatteredRows && rows * kTinyExtent < graph.elementCount(graph.regionOf(id));
}

/// Puts in memory the indices that the host will read: to share out a scatter's rows, or to keep
/// what it replaces in an input that has to survive a failure.
void exposeIndices(const Graph& graph, std::vector<Placement>& placements) {
  NodeId last_fallible = 0;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph.mayFail(id)) last_fallible = id;
  }
  std::vector<bool> must_survive(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (placements[id] != Placement::Stage || !isPartialWrite(graph[id].op)) continue;
    const NodeId base = graph.operands(id)[0];
    must_survive[id] = graph[base].op == Op::Input ? id < last_fallible : must_survive[base];
    if (!scattersManyRows(graph, id) && !(must_survive[id] && runsOfSmallWrite(graph, id)))
      continue;
    for (const NodeId index : graph.indices(id)) {
      Placement& placement = placements[sourceOfIndex(graph, index)];
      if (placement == Placement::Inline) placement = Placement::Stage;
    }
  }
}

}  // namespace

std::vector<Stage> buildStages(const Graph& graph, std::vector<Placement>& placements) {
  exposeIndices(graph, placements);
  std::vector<Stage> stages;
  // Readers come first, since they may ask for more stages.
  for (NodeId id = graph.size(); id-- > 0;) {
    if (placements[id] != Placement::Stage) continue;
    Stage stage = isPartialWrite(graph[id].op) ? buildPartialWrite(graph, placements, id)
                                               : inlineInto(graph, placements, id);
    coalesce(stage.loops, stage.body.addresses);
    stages.push_back(std::move(stage));
  }
  std::ranges::reverse(stages);
  return stages;
}

}  // namespace weft
