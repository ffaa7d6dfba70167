// Attention with few queries, as in decoding, is bound by reading the keys and values. So they are
// read once and in place, for all the queries that share them. A task takes one part of one head's
// keys, with a softmax of its own; the parts are then joined in order.

#include <cmath>
#include <cstring>

#include "ir/attention.h"
#include "targets/cpu/tiles/heads.h"
#include "targets/cpu/tiles/routine.h"
#include "targets/cpu/tiles/score_kernel.h"

namespace weft::cpu {
namespace {

/// A shorter part would not repay its softmax, and a longer one's scores would leave the cache.
constexpr int64_t kMinPartKeys = 256;
constexpr int64_t kMaxPartKeys = 2048;
/// Enough for any machine's threads.
constexpr int64_t kWantedParts = 256;
/// This many keys stay in the first cache while all the tiles pass by them.
constexpr int64_t kKeysInBlock = 64;
/// Reading an element from memory takes as long as this many multiplications in a tile.
constexpr int64_t kCostOfReading = 12;

/// `T` is the type of the arithmetic.
template <typename T>
class ThinAttention final : public Routine {
 public:
  ThinAttention(KernelCache& cache, const Graph& graph, NodeId id)
      : shape_(Attention::of(graph, id)),
        query_(Heads::of(graph, graph.operands(id)[0], shape_.query)),
        key_(Heads::of(graph, graph.operands(id)[1], shape_.key)),
        value_(Heads::of(graph, graph.operands(id)[2], shape_.value)),
        mask_(shape_.mask ? Heads::of(graph, graph.operands(id)[3], *shape_.mask) : Heads()),
        output_(Heads::ofResult(graph, id + 1)),
        log_sums_(Heads::ofNumberPerQuery(graph, id + 2, shape_.query)),
        score_(requestCode(cache, tileOf(ThinTile::Pass::Score, graph[key_.node].type))),
        weigh_(requestCode(cache, tileOf(ThinTile::Pass::Weigh, graph[value_.node].type))),
        softmax_(cache, {.pass = ScoreKernel::Pass::Part,
                         .heads_type = graph[id].type,
                         .has_mask = mask_.exists()}) {}

  void compute(Team& team, const Bindings& bindings) const override {
    const int64_t keys = shape_.keyCount(bindings.scalars);
    const int64_t heads = key_.layout.sizes[0] * key_.count();
    const int64_t parts =
        ceilDiv(keys, std::clamp(heads * keys / kWantedParts, kMinPartKeys, kMaxPartKeys));
    const Memory memory = HostPool::instance().allocate(heads * parts * partSize() * kBytes);
    const auto partAt = [&](int64_t number) {
      return reinterpret_cast<T*>(memory.get()) + (number * partSize());
    };
    const int64_t products = 2 * heads * keys * width_ * (kCostOfReading + rows_);
    inTasks(team, heads * parts, products, [&](int64_t number) {
      attendToPart(headAt(bindings, number / parts),
                   shareOf(keys, number % parts, parts, ThinTile::kKeysInStep), partAt(number));
    });
    inTasks(team, heads, kCostOfReading * heads * parts * partSize(),
            [&](int64_t head) { joinParts(headAt(bindings, head), partAt(head * parts), parts); });
  }

 private:
  static constexpr int64_t kBytes = sizeof(T);
  static constexpr int64_t kLine = 64 / kBytes;
  static constexpr T kHidden = -std::numeric_limits<T>::infinity();

  /// One head of keys. Its rows are the queries of each head that shares it, in turn.
  struct Head {
    const Bindings& bindings;
    int64_t batch;
    int64_t number;
  };

  ThinTile tileOf(ThinTile::Pass pass, DType type) const {
    return {pass, type, features_, height_};
  }
  Head headAt(const Bindings& bindings, int64_t number) const {
    return {bindings, number / key_.count(), number % key_.count()};
  }
  T* rowOf(const Heads& heads, const Head& head, int64_t row) const {
    const int64_t own = (head.number * sharing_) + (row / query_.positions());
    return reinterpret_cast<T*>(
        heads.matrix(head.bindings.addresses, head.batch, own).from(row % query_.positions()).data);
  }
  static MatrixView viewOf(T* data, int64_t stride = 1) {
    return {reinterpret_cast<std::byte*>(data), stride * kBytes, kBytes};
  }

  // A part leaves each row's sum of weighted values, then its largest score, then its total weight.
  int64_t largestAt() const { return tiles_ * height_ * width_; }
  int64_t totalsAt() const { return largestAt() + rows_; }
  int64_t partSize() const { return roundUp(totalsAt() + rows_, kLine); }

  void attendToPart(const Head& head, Interval keys, T* part) const {
    std::fill_n(part, partSize(), 0);
    // An odd number of cache lines, so that the rows do not compete for the same sets.
    const int64_t stride = roundUp(keys.count, kLine) | kLine;
    const Memory scratch = allocateScratch(tiles_ * height_ * (width_ + stride) * kBytes);
    T* queries = reinterpret_cast<T*>(scratch.get());
    T* scores = queries + (tiles_ * height_ * width_);
    std::fill(queries, scores, 0);
    for (int64_t row = 0; row < rows_; ++row)
      std::copy_n(rowOf(query_, head, row), features_, queries + (row * width_));

    sweep(*score_, key_, head, keys, viewOf(queries, width_), viewOf(scores, stride));
    // The mask's rows have to be evenly spaced.
    const int64_t at_once = mask_.exists() && query_.positions() > 1 ? query_.positions() : rows_;
    for (int64_t row = 0; row < rows_; row += at_once) {
      ScoreKernel::Block block{.scores = viewOf(scores, stride).from(row),
                               .weights = viewOf(scores, stride).from(row),
                               .largest = viewOf(part + largestAt() + row),
                               .totals = viewOf(part + totalsAt() + row)};
      if (mask_.exists()) {
        block.mask = viewOf(rowOf(mask_, head, row) + keys.first,
                            mask_.layout.strides[query_.positions() > 1 ? 2 : 1]);
      }
      softmax_.run(block, at_once, keys.count, {head.bindings.scalars[shape_.scale_slot]});
    }
    sweep(*weigh_, value_, head, keys, viewOf(part, width_), viewOf(scores, stride));
  }

  /// Takes each tile of rows past some keys or values.
  void sweep(const MachineCode& code, const Heads& source, const Head& head, Interval keys,
             const MatrixView& vectors, const MatrixView& scores) const {
    const MatrixView all = source.matrix(head.bindings.addresses, head.batch, head.number);
    for (int64_t first = 0; first < keys.count; first += kKeysInBlock) {
      for (int64_t row = 0; row < rows_; row += height_) {
        const ThinWork work{.keys = all.from(keys.first + first).data,
                            .key_stride = all.row_stride,
                            .count = std::min(kKeysInBlock, keys.count - first),
                            .vectors = vectors.from(row).data,
                            .vector_stride = vectors.row_stride,
                            .scores = scores.from(row, first).data,
                            .score_stride = scores.row_stride};
        code.as<ThinFunction>()(&work);
      }
    }
  }

  void joinParts(const Head& head, T* first_part, int64_t parts) const {
    T* const end = first_part + (parts * partSize());
    for (int64_t row = 0; row < rows_; ++row) {
      T largest = kHidden;
      for (const T* part = first_part; part != end; part += partSize())
        largest = std::max(largest, part[largestAt() + row]);
      const T shift = largest == kHidden ? 0 : largest;
      // Each part's largest score makes way for its share of the row.
      T total = 0;
      for (T* part = first_part; part != end; part += partSize()) {
        T& share = part[largestAt() + row];
        share = std::exp(share - shift);
        total += share * part[totalsAt() + row];
      }
      if (total == 0) total = 1;
      *rowOf(log_sums_, head, row) = shift + std::log(total);

      T* output = rowOf(output_, head, row);
      for (int64_t first = 0; first < features_; first += kLine) {
        // Of a fixed length, so that the compiler uses vectors.
        std::array<T, kLine> sums{};
        for (const T* part = first_part; part != end; part += partSize()) {
          const T* terms = part + (row * width_) + first;
          for (int64_t i = 0; i < kLine; ++i) sums[i] += part[largestAt() + row] * terms[i];
        }
        for (T& sum : sums) sum /= total;
        std::copy_n(sums.begin(), std::min(kLine, features_ - first), output + first);
      }
    }
  }

  Attention shape_;
  Heads query_;
  Heads key_;
  Heads value_;
  Heads mask_;
  Heads output_;
  Heads log_sums_;
  int64_t features_ = shape_.query.sizes[3];
  /// The features, filled up to whole vectors.
  int64_t width_ = roundUp(features_, kLine);
  int64_t sharing_ = query_.count() / key_.count();
  int64_t rows_ = sharing_ * query_.positions();
  /// The last one may end with rows of zeros.
  int64_t tiles_ = ceilDiv(rows_, ThinTile::mostRows());
  int64_t height_ = ceilDiv(rows_, tiles_);
  KernelCache::Code score_;
  KernelCache::Code weigh_;
  ScoreKernel softmax_;
};

}  // namespace

std::unique_ptr<Routine> planThinAttention(KernelCache& cache, const Graph& graph, NodeId id) {
  if (graph[id].type == DType::F64)
    return std::make_unique<ThinAttention<double>>(cache, graph, id);
  return std::make_unique<ThinAttention<float>>(cache, graph, id);
}

}  // namespace weft::cpu
