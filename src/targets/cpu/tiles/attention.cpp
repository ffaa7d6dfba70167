// A task packs one head's keys and values, and takes blocks of queries past them. The scores of
// one block exist at a time, in the thread's cache.

#include <cstring>

#include "ir/attention.h"
#include "targets/cpu/tiles/multiplier.h"
#include "targets/cpu/tiles/routine.h"
#include "targets/cpu/tiles/score_kernel.h"

namespace weft::cpu {
namespace {

constexpr int64_t kMinQueries = 4 * kTileRows;
constexpr int64_t kMaxQueries = 16 * kTileRows;
/// The backward pass knows each row's sum, and so can cut the keys too.
constexpr int64_t kBackwardKeys = 256;

/// An operand or a result, over batch, heads, positions and features.
struct Heads {
  NodeId node = kNoNode;
  Layout layout;

  int64_t positions() const { return layout.sizes[2]; }
};

Heads resultLike(NodeId node, const Layout& like) {
  const Ints& sizes = like.sizes;
  return {node,
          Layout::rowMajor({sizes[0], sizes[2], sizes[1], sizes[3]}).permuted(Ints{0, 2, 1, 3})};
}

Heads numberPerQuery(NodeId node, const Layout& query) {
  return {node, Layout::rowMajor({query.sizes[0], query.sizes[1], query.sizes[2], 1})};
}

/// What the forward and the backward pass share.
class AttentionRoutine : public Routine {
 public:
  AttentionRoutine(KernelCache& cache, const Graph& graph, NodeId id)
      : shape_(Attention::of(graph, id)),
        type_(graph[id].type),
        bytes_(byteSize(type_)),
        query_{graph.operands(id)[0], shape_.query},
        key_{graph.operands(id)[1], shape_.key},
        value_{graph.operands(id)[2], shape_.value},
        by_keys_(cache, type_, type_, std::numeric_limits<int32_t>::max()),
        by_features_(cache, type_, type_, features()),
        scores_(cache, type_, shape_.mask.has_value(), graph[id].op == Op::AttendBackward) {
    if (shape_.mask) mask_ = {graph.operands(id)[3], *shape_.mask};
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
      if (heads.node == kNoNode) return {};
      const Ints& strides = heads.layout.strides;
      const int64_t offset = heads.layout.offset + (batch_ * strides[0]) + (head * strides[1]);
      const int64_t bytes = routine_.bytes_;
      return {bindings_.addresses[heads.node] + (offset * bytes), strides[2] * bytes,
              strides[3] * bytes};
    }
    MatrixView matrix(const Heads& keys) const { return matrix(keys, key_head_); }

    MatrixView scratch(int64_t rows, int64_t columns) {
      // An odd number of cache lines, so that the rows do not compete for the same sets.
      const int64_t stride =
          roundUp(roundUp(columns, routine_.by_keys_.width()) * routine_.bytes_, 64) | 64;
      return {allocate(rows * stride), stride, routine_.bytes_};
    }

    Panels panels(const Multiplier& multiplier, int64_t depth, int64_t columns) {
      return multiplier.panelsAt(allocate(multiplier.panelsAt(nullptr, depth).bytesFor(columns)),
                                 depth);
    }

    void packInto(const Panels& panels, const MatrixView& source, int64_t depth, int64_t columns) {
      listOffsets({{columns}, {source.column_stride / routine_.bytes_}}, {0, columns}, lines_);
      listOffsets({{depth}, {source.row_stride / routine_.bytes_}}, {0, depth}, steps_);
      pack(panels, source.data, lines_, steps_);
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
      const Multiplier& multiplier = routine_.by_keys_;
      multiplier.multiply(rows, count, routine_.features(), packed_keys.from(keys.first),
                          roundUp(keys.count, multiplier.width()), result, false, left_);
    }

    void weigh(const MatrixView& weights, int64_t rows, int64_t depth, const Panels& features,
               const MatrixView& result, bool accumulates) {
      routine_.by_features_.multiply(weights, rows, depth, features, routine_.features(), result,
                                     accumulates, left_);
    }

   private:
    std::byte* allocate(int64_t bytes) {
      return held_.emplace_back(HostPool::instance().allocate(bytes)).get();
    }

    const AttentionRoutine& routine_;
    const Bindings& bindings_;
    int64_t batch_;
    int64_t key_head_;
    std::vector<Memory> held_;
    Ints lines_;
    Ints steps_;
    LeftBlock left_;
  };

  int64_t features() const { return shape_.query.sizes[3]; }
  int64_t keyHeadCount() const { return key_.layout.sizes[0] * key_.layout.sizes[1]; }
  int64_t products() const {
    const Ints& sizes = query_.layout.sizes;
    return 3 * sizes[0] * sizes[1] * std::max(sizes[2], kTileRows) * sizes[3] * key_.positions();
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
      type_ == DType::F32 ? hide(reinterpret_cast<float*>(start))
                          : hide(reinterpret_cast<double*>(start));
    }
  }

  Attention shape_;
  DType type_;
  int64_t bytes_;
  Heads query_;
  Heads key_;
  Heads value_;
  Heads mask_;
  Multiplier by_keys_;
  Multiplier by_features_;
  ScoreKernel scores_;
};

class ForwardAttention final : public AttentionRoutine {
 public:
  ForwardAttention(KernelCache& cache, const Graph& graph, NodeId id)
      : AttentionRoutine(cache, graph, id),
        output_(resultLike(id + 1, shape_.query)),
        log_sums_(numberPerQuery(id + 2, shape_.query)) {
    if (query_.positions() == 1 && !shape_.is_causal) stackSharingHeads();
  }

  void compute(Threads& threads, const Bindings& bindings) const override {
    const int64_t fitting = Multiplier::blockBytes() / (key_.positions() * bytes_);
    const int64_t blocks = ceilDiv(query_.positions(), std::clamp(fitting / kTileRows * kTileRows,
                                                                  kMinQueries, tallestBlock()));
    // With few heads, several tasks take turns at one head's blocks.
    const int64_t turns =
        std::min(ceilDiv(int64_t{4} * threads.threadCount(), keyHeadCount()), blocks);
    inTasks(threads, keyHeadCount() * turns, products(), [&](int64_t number) {
      Task task(*this, bindings, number / turns);
      const int64_t keys = keysSeenBy({0, query_.positions()});
      const Panels packed_keys =
          task.packed(by_keys_, task.matrix(key_).transposed(), features(), keys);
      const Panels packed_values = task.packed(by_features_, task.matrix(value_), keys, features());
      const MatrixView scores =
          task.scratch(roundUp(ceilDiv(query_.positions(), blocks), kTileRows) + kTileRows, keys);
      for (int64_t head = task.queryHeads().first; head < task.queryHeads().end(); ++head) {
        for (int64_t block = number % turns; block < blocks; block += turns) {
          const Interval queries = shareOf(query_.positions(), block, blocks, kTileRows);
          const auto rowsOf = [&](const Heads& heads) {
            return task.matrix(heads, head).from(queries.first);
          };
          const Interval seen{0, keysSeenBy(queries)};
          task.score(rowsOf(query_), queries.count, packed_keys, seen, scores);
          hideLaterKeys(scores, queries, seen);
          scores_.run({.scores = scores, .mask = rowsOf(mask_), .log_sums = rowsOf(log_sums_)},
                      queries.count, seen.count, bindings.scalars[shape_.scale_slot]);
          task.weigh(scores, queries.count, seen.count, packed_values, rowsOf(output_), false);
        }
      }
    });
  }

 private:
  /// In decoding, the single queries of the heads that share a key become the rows of one tile.
  void stackSharingHeads() {
    const int64_t sharing = query_.layout.sizes[1] / key_.layout.sizes[1];
    for (Heads* heads : {&query_, &mask_, &output_, &log_sums_}) {
      if (heads->node == kNoNode) continue;
      Layout& layout = heads->layout;
      layout.sizes[2] = sharing;
      layout.strides[2] = layout.strides[1];
      layout.sizes[1] /= sharing;
      layout.strides[1] *= sharing;
    }
  }

  Heads output_;
  Heads log_sums_;
};

class BackwardAttention final : public AttentionRoutine {
 public:
  BackwardAttention(KernelCache& cache, const Graph& graph, NodeId id)
      : AttentionRoutine(cache, graph, id),
        query_grad_(resultLike(id + 1, shape_.query)),
        key_grad_(resultLike(id + 2, shape_.key)),
        value_grad_(resultLike(id + 3, shape_.value)) {
    const NodeSpan last = graph.operands(id).last(3);
    output_grad_ = {last[0], shape_.gradient};
    log_sums_ = numberPerQuery(last[1], shape_.query);
    dots_ = numberPerQuery(last[2], shape_.query);
  }

  void compute(Threads& threads, const Bindings& bindings) const override {
    inTasks(threads, keyHeadCount(), 2 * products(), [&](int64_t number) {
      Task task(*this, bindings, number);
      runHead(task, bindings.scalars[shape_.scale_slot]);
    });
  }

 private:
  void runHead(Task& task, int64_t scale) const {
    const int64_t all_keys = keysSeenBy({0, query_.positions()});
    const Panels keys_across =
        task.packed(by_keys_, task.matrix(key_).transposed(), features(), all_keys);
    const Panels values_across =
        task.packed(by_keys_, task.matrix(value_).transposed(), features(), all_keys);
    const Panels keys_along = task.packed(by_features_, task.matrix(key_), all_keys, features());
    const Panels packed_queries = task.panels(by_features_, tallestBlock(), features());
    const Panels packed_grads = task.panels(by_features_, tallestBlock(), features());
    const MatrixView scores = task.scratch(tallestBlock(), std::min(all_keys, kBackwardKeys));
    const MatrixView score_grads = task.scratch(tallestBlock(), std::min(all_keys, kBackwardKeys));
    const MatrixView key_grad = task.matrix(key_grad_);
    const MatrixView value_grad = task.matrix(value_grad_);
    for (int64_t key = 0; key < key_.positions(); ++key) {
      std::memset(key_grad.from(key).data, 0, features() * bytes_);
      std::memset(value_grad.from(key).data, 0, features() * bytes_);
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
          task.score(rowsOf(output_grad_), rows, values_across, keys, score_grads);
          hideLaterKeys(scores, queries, keys);
          scores_.run(
              {scores, rowsOf(mask_).from(0, first), rowsOf(log_sums_), score_grads, rowsOf(dots_)},
              rows, keys.count, scale);
          task.weigh(scores.transposed(), keys.count, rows, packed_grads, value_grad.from(first),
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
  if (graph[id].op == Op::Attend) return std::make_unique<ForwardAttention>(cache, graph, id);
  return std::make_unique<BackwardAttention>(cache, graph, id);
}

}  // namespace weft::cpu
