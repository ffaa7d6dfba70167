// A task packs one head's keys and values, and takes blocks of queries past them. The scores of
// one block exist at a time, in the thread's cache.

#include <cstring>

#include "ir/attention.h"
#include "targets/cpu/tiles/heads.h"
#include "targets/cpu/tiles/routine.h"
#include "targets/cpu/tiles/score_kernel.h"

namespace weft::cpu {
namespace {

constexpr int64_t kMinQueries = 4 * kTileRows;
constexpr int64_t kMaxQueries = 16 * kTileRows;
/// The backward pass knows each row's sum, and so can cut the keys too.
constexpr int64_t kBackwardKeys = 256;
/// Of setting one up, in multiplications. With a few tokens, that is most of the work.
constexpr int64_t kCostOfHead = 80'000;

/// What the forward and the backward pass share.
class AttentionRoutine : public Routine {
 public:
  AttentionRoutine(KernelCache& cache, const Graph& graph, NodeId id)
      : shape_(Attention::of(graph, id)),
        type_(graph[graph.operands(id)[0]].type),
        sum_type_(graph[id].type),
        query_(Heads::of(graph, graph.operands(id)[0], shape_.query)),
        key_(Heads::of(graph, graph.operands(id)[1], shape_.key)),
        value_(Heads::of(graph, graph.operands(id)[2], shape_.value)),
        by_keys_(cache, {type_, type_}, query_.positions(), std::numeric_limits<int32_t>::max()),
        by_features_(cache, {type_, type_}, query_.positions(), features()),
        scores_(cache, {graph[id].op == Op::Attend ? ScoreKernel::Pass::Forward
                                                   : ScoreKernel::Pass::Backward,
                        type_, shape_.mask.has_value(), shape_.drops}) {
    ensure(features() % by_keys_.dot().group == 0, "a head's features are not whole words");
    if (shape_.mask) mask_ = Heads::of(graph, graph.operands(id)[3], *shape_.mask);
  }

 protected:
  /// One head of keys, with what its task has allocated.
  class Task {
   public:
    Task(const AttentionRoutine& routine, const Bindings& bindings, int64_t number)
        : routine_(routine),
          bindings_(bindings),
          batch_(number / routine.key_.layout.sizes[1]),
          key_head_(number % routine.key_.layout.sizes[1]) {}

    Interval queryHeads() const {
      const int64_t count = routine_.query_.layout.sizes[1] / routine_.key_.layout.sizes[1];
      return {key_head_ * count, count};
    }

    MatrixView matrix(const Heads& heads, int64_t head) const {
      return heads.matrix(bindings_.addresses, batch_, head);
    }
    MatrixView matrix(const Heads& keys) const { return matrix(keys, key_head_); }

    /// Runs the softmax, or its gradient, on some queries of one head.
    void softmax(ScoreKernel::Block block, int64_t head, Interval queries, Interval keys) {
      const Attention& shape = routine_.shape_;
      const IntSpan scalars = bindings_.scalars.subspan(shape.scale_slot);
      ScoreKernel::Numbers numbers{scalars[0]};
      if (shape.drops) {
        const size_t first = shape.mask ? 4 : 3;
        const auto drawn = [&](size_t i) {
          return *reinterpret_cast<const int64_t*>(bindings_.operand(first + i));
        };
        numbers = {scalars[0], scalars[1], scalars[2], drawn(1)};
        const Ints& sizes = shape.query.sizes;
        const int64_t first_row = (((batch_ * sizes[1]) + head) * sizes[2]) + queries.first;
        counters_.resize(queries.count);
        for (int64_t row = 0; row < queries.count; ++row) {
          counters_[row] = static_cast<uint64_t>(drawn(0)) +
                           ((first_row + row) * routine_.key_.positions()) + keys.first;
        }
        block.counters = {reinterpret_cast<std::byte*>(counters_.data()), sizeof(uint64_t)};
      }
      block.mask = matrix(routine_.mask_, head).from(queries.first, keys.first);
      routine_.hideLaterKeys(block.scores, queries, keys);
      routine_.scores_.run(block, queries.count, keys.count, numbers);
    }

    MatrixView scratch(int64_t rows, int64_t columns, DType type) {
      // An odd number of cache lines, so that the rows do not compete for the same sets.
      const int64_t stride =
          roundUp(roundUp(columns, routine_.by_keys_.width()) * byteSize(type), 64) | 64;
      return {allocate(rows * stride), stride, byteSize(type)};
    }

    /// Room for the factors that are made from some sums: those themselves, if the types agree.
    MatrixView factorsFor(const MatrixView& sums, int64_t rows, int64_t columns) {
      return routine_.type_ == routine_.sum_type_ ? sums : scratch(rows, columns, routine_.type_);
    }

    Panels panels(const Multiplier& multiplier, int64_t depth, int64_t columns) {
      return multiplier.panelsAt(allocate(multiplier.panelsAt(nullptr, depth).bytesFor(columns)),
                                 depth);
    }

    void packInto(const Panels& panels, const MatrixView& source, int64_t depth, int64_t columns) {
      const int64_t bytes = byteSize(routine_.type_);
      listOffsets({{columns}, {source.column_stride / bytes}}, {0, columns}, lines_);
      listOffsets({{depth}, {source.row_stride / bytes}}, {0, depth}, depths_);
      pack(panels, source.data, lines_, depths_);
    }

    Panels packed(const Multiplier& multiplier, const MatrixView& source, int64_t depth,
                  int64_t columns) {
      const Panels made = panels(multiplier, depth, columns);
      packInto(made, source, depth, columns);
      return made;
    }

    /// Rows times the transposed `keys`, into a scratch matrix, which has room for whole panels.
    void score(const MatrixView& rows, int64_t count, const Panels& packed_keys, Interval keys,
               const MatrixView& result) {
      multiply(routine_.by_keys_, rows, count, routine_.features(), packed_keys.from(keys.first),
               roundUp(keys.count, routine_.by_keys_.width()), result, false);
    }

    void weigh(const MatrixView& weights, int64_t rows, int64_t depth, const Panels& features,
               const MatrixView& result, bool accumulates) {
      multiply(routine_.by_features_, weights, rows, depth, features, routine_.features(), result,
               accumulates);
    }

   private:
    void multiply(const Multiplier& multiplier, const MatrixView& left, int64_t rows, int64_t depth,
                  const Panels& right, int64_t columns, const MatrixView& result,
                  bool accumulates) {
      const int64_t group = multiplier.dot().group;
      const int64_t blocks = ceilDiv(depth, multiplier.blockDepth());
      for (int64_t block = 0; block < blocks; ++block) {
        const Interval part = shareOf(depth, block, blocks, group);
        readLeft(left.from(0, part.first), rows, part.count, group);
        multiplier.multiply(left_, {right.from(0, part.first)}, {0, columns}, result,
                            accumulates || block > 0);
      }
    }

    void readLeft(const MatrixView& left, int64_t rows, int64_t depth, int64_t group) {
      const int64_t bytes = byteSize(routine_.type_);
      if (group > 1 && left.column_stride != bytes) {
        Panels panels{nullptr, kTileRows, roundUp(depth, group), 8 * bytes, group};
        packed_left_.resize(panels.bytesFor(rows));
        panels.data = packed_left_.data();
        packInto(panels, left.transposed(), depth, rows);
        left_.assign(panels, rows, 1);
        return;
      }
      // Features are whole words, so this is a scratch matrix, which has room for the zero.
      for (int64_t row = 0; depth % group != 0 && row < rows; ++row)
        std::memset(left.from(row, depth).data, 0, bytes);
      left_.assign(rows, 1, ceilDiv(depth, group), left.column_stride * group,
                   [&](int64_t row, int64_t /*run*/) { return left.from(row).data; });
    }

    std::byte* allocate(int64_t bytes) { return held_.emplace_back(allocateScratch(bytes)).get(); }

    const AttentionRoutine& routine_;
    const Bindings& bindings_;
    int64_t batch_;
    int64_t key_head_;
    std::vector<Memory> held_;
    Ints lines_;
    Ints depths_;
    std::vector<uint64_t> counters_;
    std::vector<std::byte> packed_left_;
    LeftBlock left_;
  };

  int64_t features() const { return shape_.query.sizes[3]; }
  int64_t keyHeadCount() const { return key_.layout.sizes[0] * key_.layout.sizes[1]; }
  int64_t products() const {
    const Ints& sizes = query_.layout.sizes;
    return sizes[0] * sizes[1] *
           (kCostOfHead + (3 * std::max(sizes[2], kTileRows) * sizes[3] * key_.positions()));
  }

  int64_t keysSeenBy(Interval queries) const {
    return shape_.is_causal ? std::min(queries.end(), key_.positions()) : key_.positions();
  }

  /// With short causal rows, lower blocks waste less above the diagonal.
  int64_t tallestBlock() const {
    return shape_.is_causal && query_.positions() <= 4 * kMaxQueries ? kMaxQueries / 2
                                                                     : kMaxQueries;
  }

  void hideLaterKeys(const MatrixView& scores, Interval queries, Interval keys) const {
    if (!shape_.is_causal) return;
    for (int64_t row = 0; row < queries.count; ++row) {
      const int64_t seen = std::clamp<int64_t>(queries.first + row + 1 - keys.first, 0, keys.count);
      const auto hide = [&]<typename T>(T* start) {
        std::fill_n(start, keys.count - seen, -std::numeric_limits<T>::infinity());
      };
      std::byte* start = scores.from(row, seen).data;
      sum_type_ == DType::F32 ? hide(reinterpret_cast<float*>(start))
                              : hide(reinterpret_cast<double*>(start));
    }
  }

  Attention shape_;
  /// Of the heads.
  DType type_;
  DType sum_type_;
  Heads query_;
  Heads key_;
  Heads value_;
  Heads mask_;
  Multiplier by_keys_;
  Multiplier by_features_;
  ScoreKernel scores_;
};

template <typename T>
void scaleRows(const MatrixView& matrix, const MatrixView& scales, int64_t rows, int64_t columns) {
  // Of a fixed length, so that the compiler uses vectors.
  constexpr int64_t kChunk = 8;
  for (int64_t row = 0; row < rows; ++row) {
    const T scale = *reinterpret_cast<const T*>(scales.from(row).data);
    std::span rest(reinterpret_cast<T*>(matrix.from(row).data), columns);
    for (; rest.size() >= kChunk; rest = rest.subspan(kChunk)) {
      for (T& element : rest.template first<kChunk>()) element *= scale;
    }
    for (T& element : rest) element *= scale;
  }
}

class ForwardAttention final : public AttentionRoutine {
 public:
  ForwardAttention(KernelCache& cache, const Graph& graph, NodeId id)
      : AttentionRoutine(cache, graph, id),
        output_(Heads::ofResult(graph, id + 1)),
        log_sums_(Heads::ofNumberPerQuery(graph, id + 2, shape_.query)) {}

  void compute(Team& team, const Bindings& bindings) const override {
    const int64_t fitting = Multiplier::blockBytes() / (key_.positions() * byteSize(sum_type_));
    // Many threads get lower blocks, unless the keys that a block sees, and so its bits, would
    // change.
    const int64_t each =
        shape_.is_causal ? fitting : query_.positions() / ceilDiv(team.threads(), keyHeadCount());
    const int64_t blocks = ceilDiv(
        query_.positions(),
        std::clamp(std::min(fitting, each) / kTileRows * kTileRows, kMinQueries, tallestBlock()));
    // With few heads, several tasks take turns at one head's blocks.
    const int64_t turns =
        std::min(ceilDiv(int64_t{4} * bindings.run.host().threadCount(), keyHeadCount()), blocks);
    inTasks(team, keyHeadCount() * turns, products(), [&](int64_t number) {
      Task task(*this, bindings, number / turns);
      const int64_t keys = keysSeenBy({0, query_.positions()});
      const Panels packed_keys =
          task.packed(by_keys_, task.matrix(key_).transposed(), features(), keys);
      const Panels packed_values = task.packed(by_features_, task.matrix(value_), keys, features());
      const int64_t tallest = roundUp(ceilDiv(query_.positions(), blocks), kTileRows) + kTileRows;
      const MatrixView scores = task.scratch(tallest, keys, sum_type_);
      const MatrixView weights = task.factorsFor(scores, tallest, keys);
      const MatrixView scales = task.scratch(1, tallest, sum_type_).transposed();
      for (int64_t head = task.queryHeads().first; head < task.queryHeads().end(); ++head) {
        for (int64_t block = number % turns; block < blocks; block += turns) {
          const Interval queries = shareOf(query_.positions(), block, blocks, kTileRows);
          const auto rowsOf = [&](const Heads& heads) {
            return task.matrix(heads, head).from(queries.first);
          };
          const Interval seen{0, keysSeenBy(queries)};
          task.score(rowsOf(query_), queries.count, packed_keys, seen, scores);
          task.softmax({.scores = scores,
                        .weights = weights,
                        .scales = scales,
                        .log_sums = rowsOf(log_sums_)},
                       head, queries, seen);
          task.weigh(weights, queries.count, seen.count, packed_values, rowsOf(output_), false);
          (sum_type_ == DType::F32 ? scaleRows<float> : scaleRows<double>)(rowsOf(output_), scales,
                                                                           queries.count,
                                                                           features());
        }
      }
    });
  }

 private:
  Heads output_;
  Heads log_sums_;
};

class BackwardAttention final : public AttentionRoutine {
 public:
  BackwardAttention(KernelCache& cache, const Graph& graph, NodeId id)
      : AttentionRoutine(cache, graph, id),
        query_grad_(Heads::ofResult(graph, id + 1)),
        key_grad_(Heads::ofResult(graph, id + 2)),
        value_grad_(Heads::ofResult(graph, id + 3)) {
    const NodeSpan last = graph.operands(id).last(3);
    output_grad_ = Heads::of(graph, last[0], shape_.gradient);
    log_sums_ = Heads::ofNumberPerQuery(graph, last[1], shape_.query);
    dots_ = Heads::ofNumberPerQuery(graph, last[2], shape_.query);
  }

  void compute(Team& team, const Bindings& bindings) const override {
    inTasks(team, keyHeadCount(), 2 * products(),
            [&](int64_t number) { runHead(Task(*this, bindings, number)); });
  }

 private:
  void runHead(Task task) const {
    const int64_t all_keys = keysSeenBy({0, query_.positions()});
    const Panels keys_across =
        task.packed(by_keys_, task.matrix(key_).transposed(), features(), all_keys);
    const Panels values_across =
        task.packed(by_keys_, task.matrix(value_).transposed(), features(), all_keys);
    const Panels keys_along = task.packed(by_features_, task.matrix(key_), all_keys, features());
    const Panels packed_queries = task.panels(by_features_, tallestBlock(), features());
    const Panels packed_grads = task.panels(by_features_, tallestBlock(), features());
    const int64_t widest = std::min(all_keys, kBackwardKeys);
    const MatrixView scores = task.scratch(tallestBlock(), widest, sum_type_);
    const MatrixView grads = task.scratch(tallestBlock(), widest, sum_type_);
    const MatrixView weights = task.factorsFor(scores, tallestBlock(), widest);
    const MatrixView score_grads = task.factorsFor(grads, tallestBlock(), widest);
    const MatrixView key_grad = task.matrix(key_grad_);
    const MatrixView value_grad = task.matrix(value_grad_);
    for (int64_t key = 0; key < key_.positions(); ++key) {
      std::memset(key_grad.from(key).data, 0, features() * byteSize(sum_type_));
      std::memset(value_grad.from(key).data, 0, features() * byteSize(sum_type_));
    }

    const int64_t blocks = ceilDiv(query_.positions(), tallestBlock());
    for (int64_t head = task.queryHeads().first; head < task.queryHeads().end(); ++head) {
      for (int64_t block = 0; block < blocks; ++block) {
        const Interval queries = shareOf(query_.positions(), block, blocks, kTileRows);
        const int64_t rows = queries.count;
        const auto rowsOf = [&](const Heads& heads) {
          return task.matrix(heads, head).from(queries.first);
        };
        task.packInto(packed_queries, rowsOf(query_), rows, features());
        task.packInto(packed_grads, rowsOf(output_grad_), rows, features());
        for (int64_t first = 0; first < keysSeenBy(queries); first += kBackwardKeys) {
          const Interval keys{first, std::min(kBackwardKeys, keysSeenBy(queries) - first)};
          task.score(rowsOf(query_), rows, keys_across, keys, scores);
          task.score(rowsOf(output_grad_), rows, values_across, keys, grads);
          task.softmax({.scores = scores,
                        .weights = weights,
                        .grads = grads,
                        .score_grads = score_grads,
                        .log_sums = rowsOf(log_sums_),
                        .dots = rowsOf(dots_)},
                       head, queries, keys);
          task.weigh(weights.transposed(), keys.count, rows, packed_grads, value_grad.from(first),
                     true);
          task.weigh(score_grads.transposed(), keys.count, rows, packed_queries,
                     key_grad.from(first), true);
          task.weigh(score_grads, rows, keys.count, keys_along.from(0, first), rowsOf(query_grad_),
                     first > 0);
        }
      }
    }
  }

  Heads query_grad_;
  Heads key_grad_;
  Heads value_grad_;
  Heads output_grad_;
  Heads log_sums_;
  Heads dots_;
};

}  // namespace

std::unique_ptr<Routine> planAttention(KernelCache& cache, const Graph& graph, NodeId id) {
  if (graph[id].op != Op::Attend) return std::make_unique<BackwardAttention>(cache, graph, id);
  if (Attention::of(graph, id).isThin()) return planThinAttention(cache, graph, id);
  return std::make_unique<ForwardAttention>(cache, graph, id);
}

}  // namespace weft::cpu
